#include "heap/block_store.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace vram {

void BlockStore::grow() {
  constexpr size_t kFewestBuckets = 8192;  // keeps chains short while the table fits in cache
  const size_t nodes = (chunks_.size() + 1) * kChunkNodes;
  const size_t wanted = std::max(kFewestBuckets, std::bit_ceil(nodes));
  if (wanted > buckets_.size()) {
    const std::vector<Block*> old = std::exchange(buckets_, std::vector<Block*>(wanted));
    shift_ = 64 - std::countr_zero(wanted);
    for (Block* block : old) {
      while (block != nullptr) list(std::exchange(block, block->next));
    }
  }
  chunks_.push_back(std::make_unique<std::array<Block, kChunkNodes>>());
  for (Block& block : *chunks_.back()) recycle(&block);
}

}  // namespace vram
