// For an owner that replays graphs and must put its books back as they were after a capture.
#pragma once

#include "allocator/route.h"

namespace vram {

// Allocates the block at `address` again, from memory that has been freed into `pool`. No lock may
// be held.
void revive_block(uint64_t address, uint64_t bytes, PrivatePool& pool, CUstream stream);

}  // namespace vram
