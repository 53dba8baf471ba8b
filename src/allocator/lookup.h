// Finds blocks by address, in whichever cache they are.
#pragma once

#include <vramalloc/vramalloc.h>

#include "allocator/cache.h"

namespace vram {

// The cache that holds the live block at `address`. Throws an error that says what else it is.
Cache& owner_of(uint64_t address);

// Whether the address is in memory that some cache holds, live or not.
bool is_in_any_segment(uint64_t address);

// The live block at `address`, with the cache's lock held. Throws as owner_of does.
Block* live_block(Cache& cache, uint64_t address);

// Its VRAM_BLOCK_ flags. The cache's lock must be held.
uint32_t flags_of(const Cache& cache, const Block* block, const Notes* notes);

struct FoundBlock {
  Cache* cache;
  std::shared_ptr<Context> context;
  vram_block_info info;
};
// The live block that holds `address`. Throws if there is none.
FoundBlock find_block(uint64_t address);

}  // namespace vram
