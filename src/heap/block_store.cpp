#include "heap/block_store.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <new>
#include <utility>

namespace vram {
namespace {

constexpr size_t kHugePage = 2 * kMiB;
constexpr size_t kSmallChunkNodes = 512;
constexpr size_t kHugeChunkNodes = kHugePage / sizeof(Block);
constexpr size_t kFewestBuckets = 8192;  // keeps chains short while the table fits in cache

// Nodes and buckets are visited at random, so a large store would miss the TLB on most visits.
template <typename T>
HostArray<T> make_array(size_t count) {
  const size_t bytes = count * sizeof(T);  // NOLINT(bugprone-sizeof-expression): T may be a pointer
  const bool is_huge = bytes % kHugePage == 0;
  HostArray<T> array(static_cast<T*>(std::aligned_alloc(is_huge ? kHugePage : 64, bytes)));
  if (array == nullptr) throw std::bad_alloc();
  if (is_huge) madvise(static_cast<void*>(array.get()), bytes, MADV_HUGEPAGE);
  std::uninitialized_value_construct_n(array.get(), count);
  return array;
}

}  // namespace

void BlockStore::grow() {
  const size_t added = node_count_ < kHugeChunkNodes ? kSmallChunkNodes : kHugeChunkNodes;
  const size_t wanted = std::max(kFewestBuckets, std::bit_ceil(node_count_ + added));
  if (wanted > bucket_count_) {
    const HostArray<Block*> old = std::exchange(buckets_, make_array<Block*>(wanted));
    shift_ = 64 - std::countr_zero(wanted);
    std::for_each_n(old.get(), std::exchange(bucket_count_, wanted), [&](Block* block) {
      while (block != nullptr) list(std::exchange(block, block->next));
    });
  }
  chunks_.push_back(make_array<Block>(added));
  node_count_ += added;
  std::for_each_n(chunks_.back().get(), added, [&](Block& block) { recycle(&block); });
}

}  // namespace vram
