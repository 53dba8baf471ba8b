#include "allocator/borrow.h"

#include <algorithm>
#include <vector>

#include "allocator/ordering.h"
#include "allocator/reclaim.h"

namespace vram {
namespace {

struct Offer {
  Block* block;
  absl::InlinedVector<Wait, 2> waits;  // on other streams, and not yet over
};

// The blocks that only waits accepted by `can_wait` stand between.
template <typename CanWait>
std::vector<Offer> list_offers(const Route& route, CanWait can_wait) {
  const Cache& cache = route.cache;
  std::vector<Offer> offers;
  const auto consider = [&](Block* block, absl::Span<const Wait> waits) {
    Offer offer{block, {}};
    for (const Wait& wait : waits) {
      if (wait.is_over() || wait.stream == route.stream) continue;
      if (!can_wait(wait)) return;
      offer.waits.push_back(wait);
    }
    offers.push_back(std::move(offer));
  };
  for (const auto& stream : cache.streams.all()) {
    if (stream == route.stream) continue;
    stream->pool.for_each_idle([&](Block* block) {
      consider(block, {Wait{stream, block->stamp}});
    });
  }
  for (const Hold& hold : cache.holds) {
    const bool has_home = hold.notes.home && !hold.notes.home->is_dissolved;
    if (!hold.notes.is_solitary && !has_home && !is_held_beyond_streams(hold)) {
      consider(hold.block, hold.notes.waits);
    }
  }
  return offers;
}

// Narrows the offers to the smallest that is enough, if one is.
bool keep_best_fit(const Heap& heap, std::vector<Offer>& offers, uint64_t size, Arena arena) {
  const Offer* best = nullptr;
  for (const Offer& offer : offers) {
    const Block* block = offer.block;
    if (block->arena != arena || block->size < size || !heap.may_split(block, size)) continue;
    if (best == nullptr || block->size < best->block->size) best = &offer;
  }
  if (best != nullptr) offers = {Offer(*best)};
  return best != nullptr;
}

// The latest point on each stream.
std::vector<Wait> merge_waits(const std::vector<Offer>& offers) {
  std::vector<Wait> merged;
  for (const Offer& offer : offers) {
    for (const Wait& wait : offer.waits) {
      const auto same = std::find_if(merged.begin(), merged.end(), [&](const Wait& other) {
        return other.stream == wait.stream;
      });
      if (same == merged.end()) {
        merged.push_back(wait);
      } else {
        same->stamp = std::max(same->stamp, wait.stamp);
      }
    }
  }
  return merged;
}

}  // namespace

bool borrow_from_other_streams(const Route& route, uint64_t size, Arena arena) {
  Cache& cache = route.cache;
  Heap& heap = cache.heap;
  std::unique_lock guard(cache.lock);
  std::vector<Offer> offers =
      list_offers(route, [](const Wait& wait) { return wait.has_marker(); });
  if (offers.empty()) return false;
  keep_best_fit(heap, offers, size, arena);
  std::vector<Wait> waited = merge_waits(offers);
  guard.unlock();

  wait_on_stream(route, absl::MakeSpan(waited));
  std::shared_lock handles_guard(cache.handles);
  const uint64_t stamp = mark(cache, *route.stream, route.handle.value);
  handles_guard.unlock();

  // Nothing was claimed meanwhile, so a failure above has nothing to undo; but warm calls went on.
  guard.lock();
  const uint64_t latest_own_free = route.stream->pool.clock;
  offers = list_offers(route, [&](const Wait& wait) {
    return std::any_of(waited.begin(), waited.end(), [&](const Wait& done) {
      return done.stream == wait.stream && done.stamp >= wait.stamp;
    });
  });
  const bool one_fits = keep_best_fit(heap, offers, size, arena);
  heap.reserve_nodes(2);
  for (const Offer& offer : offers) {
    if (offer.block->state == BlockState::kPending) heap.end_pending(offer.block);
  }
  std::erase_if(cache.holds,
                [](const Hold& hold) { return hold.block->state == BlockState::kClaimed; });
  for (const Offer& offer : offers) {
    Block* block = offer.block;
    if (block->state == BlockState::kClaimed) {
      // Its hold may have awaited a free on this stream that came after our marker.
      heap.file(block, route.stream->pool, latest_own_free);
    } else {
      block =
          heap.claim_part(block, block->address, one_fits ? block->address + size : block->end());
      heap.file(block, route.stream->pool, stamp);
    }
  }
  return !offers.empty();
}

}  // namespace vram
