#include "allocator/pool_reuse.h"

#include <algorithm>
#include <bit>
#include <unordered_map>

#include "allocator/reclaim.h"

namespace vram {
namespace {

using Stamps = std::unordered_map<Block*, uint64_t>;

// Neighbouring blocks, from `first` up to the address `end`.
struct Run {
  Block* first = nullptr;
  uint64_t end = 0;
  uint64_t stamp = 0;

  uint64_t size() const { return end - first->address; }
};

Stamps own_frees(const Route& route, const Demand& demand, const PrivatePool& home) {
  Stamps stamps;
  for (const Hold& hold : route.cache.holds) {
    if (hold.notes.home.get() != &home || hold.freed_on != route.stream ||
        hold.block->arena != demand.arena) {
      continue;
    }
    if (const std::optional<uint64_t> stamp = stamp_for_reuse(hold)) stamps[hold.block] = *stamp;
  }
  return stamps;
}

// The smallest that fits, and of those the lowest.
Run best_run(const Stamps& stamps, const Demand& demand, const Pool& pool) {
  const auto is_idle = [&](const Block* block) {
    return block != nullptr && block->is_idle_in(pool.id);
  };
  Run best;
  for (const auto& [freed, stamp] : stamps) {
    Run run{is_idle(freed->before) ? freed->before : freed};
    if (stamps.contains(run.first->before)) continue;  // that one's run holds this one
    for (Block* block = run.first; is_idle(block) || stamps.contains(block); block = block->after) {
      run.end = block->end();
      if (!is_idle(block)) run.stamp = std::max(run.stamp, stamps.at(block));
    }
    if (round_up(run.first->address, demand.alignment) + demand.size > run.end) continue;
    if (best.first == nullptr ||
        std::pair(run.size(), run.end) < std::pair(best.size(), best.end)) {
      best = run;
    }
  }
  return best;
}

// Makes the run one claimed block.
Block* claim_run(Cache& cache, const Run& run, Pool& pool) {
  const uint64_t begin = run.first->address;
  Block* merged = nullptr;
  std::erase_if(cache.holds, [&](const Hold& hold) {
    if (hold.block->address < begin || hold.block->address >= run.end) return false;
    cache.heap.end_pending(hold.block);
    merged = cache.heap.file(hold.block, pool, 0);
    return true;
  });
  cache.heap.claim(merged);
  return merged;
}

}  // namespace

Block* claim_own_frees(const Route& route, const Demand& demand,
                       const std::shared_ptr<PrivatePool>& home) {
  Cache& cache = route.cache;
  Heap& heap = cache.heap;
  const Run run = best_run(own_frees(route, demand, *home), demand, home->pool);
  if (run.first == nullptr) return nullptr;
  const Block* idle = best_fit(heap, home->pool, demand, true);
  if (idle != nullptr && idle->size <= run.size()) return nullptr;

  heap.reserve_nodes(2);
  cache.holds.reserve(std::bit_ceil(cache.holds.size() + 2));
  const auto hold_again = [&](Block* rest) {
    heap.begin_pending(rest, route.stream->pool);
    cache.holds.push_back(
        {rest, {.waits = {Wait{route.stream, run.stamp}}, .home = home}, route.stream});
  };
  Block* block = claim_run(cache, run, home->pool);
  if (const uint64_t begin = round_up(block->address, demand.alignment); begin != block->address) {
    hold_again(std::exchange(block, heap.split(block, begin - block->address)));
  }
  if (block->size > demand.size) hold_again(heap.split(block, demand.size));
  block->stamp = run.stamp;
  return block;
}

}  // namespace vram
