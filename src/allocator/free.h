// Frees of every kind, and the uses that they must respect.
#pragma once

#include "allocator/route.h"

namespace vram {

// A failure leaves the block allocated, except that damaged guard bytes are reported after the
// free.
void free_block(uint64_t address, const StreamName& name);

void record_use(uint64_t address, const StreamName& name);

// Has a block that is a driver allocation of its own go back to the driver once it is freed.
void never_cache(uint64_t address);

// For frees while the process exits: takes the block off the books, with no driver call.
void forget_block(uint64_t address);

}  // namespace vram
