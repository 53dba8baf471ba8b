#include "allocator/allocate.h"

#include <bit>

#include "allocator/callbacks.h"
#include "allocator/captures.h"
#include "allocator/inspect.h"
#include "allocator/ladder.h"
#include "allocator/out_of_memory.h"
#include "allocator/registry.h"
#include "base/error.h"
#include "base/settings.h"

namespace vram {
namespace {

constexpr uint64_t kLargestAlignment = kGiB;

Demand demand_for(const Request& request, uint64_t guard_bytes, bool is_cached) {
  if (request.alignment > kLargestAlignment || std::popcount(request.alignment) > 1) {
    fail(VRAM_ERROR_INVALID_ARGUMENT, "alignment {} is not a power of two up to 1 GiB",
         request.alignment);
  }
  const uint64_t bytes = request.bytes + guard_bytes;
  Demand demand{.bytes = request.bytes,
                .arena = arena_for(bytes + saturating_sub(request.alignment, kAlignment)),
                .is_solitary = request.is_stable || !is_cached,
                .is_stable = request.is_stable};
  const uint64_t unit = is_cached ? alignment_in(demand.arena) : kAlignment;
  demand.size = round_up(bytes, unit);
  demand.alignment = std::max({unit, request.alignment, request.is_stable ? kLargeAlignment : 0});
  return demand;
}

// One try at a request, on its stream as that is now.
class Attempt {
 public:
  Attempt(const Route& route, const Demand& demand, std::shared_ptr<PrivatePool> pool)
      : route_(route), demand_(demand), cache_(route.cache) {
    notes_.home = std::move(pool);
    notes_.is_solitary = demand.is_solitary;
    notes_.is_stable = demand.is_stable;
  }

  // Returns 0 if there is no memory.
  uint64_t run() {
    if (route_.mode == StreamMode::kRuined) {
      fail(VRAM_ERROR_CAPTURE, "the stream's capture has been invalidated: end it first");
    }
    if (route_.mode == StreamMode::kCapturing) {
      reuse_in_capture();
    } else {
      demand_.home = notes_.home.get();
    }
    if (address_ != 0) return address_;
    if (climb_ladder(route_, demand_, [&](Block* block) { take(block); }) == Outcome::kMiss) {
      cache_.count(&Counters::misses, route_.stream.get());
    }
    return address_;
  }

 private:
  void reuse_in_capture() {
    const CaptureSeat seat(route_, notes_.home);
    const std::shared_ptr<Capture>& capture = seat.capture();
    notes_.born_in = capture;
    notes_.lane = seat.lane().number;
    if (demand_.is_solitary || (notes_.home && notes_.home != capture->home)) {
      notes_.graphs.push_back(capture);
      return;
    }
    notes_.home = capture->home;
    seat.follow_frees();
    const SpinGuard guard(cache_.lock);
    if (Block* block = best_fit(cache_.heap, seat.lane().pool, demand_, true)) take(block);
    if (!capture->was_reopened) demand_.home = capture->home.get();
  }

  void take(Block* block) {
    Heap& heap = cache_.heap;
    if (demand_.is_solitary) {
      heap.allocate_whole(block, demand_.bytes, route_.account());
    } else {
      block =
          heap.allocate(block, demand_.size, demand_.alignment, demand_.bytes, route_.account());
    }
    // Such a request cannot reuse the pool's memory, so it must not add to it either.
    if (notes_.home && !notes_.born_in && notes_.home->graphs != 0) notes_.home = nullptr;
    if (notes_.home || notes_.is_solitary) cache_.notes.of(block) = std::move(notes_);
    address_ = block->address;
  }

  const Route& route_;
  Demand demand_;
  Cache& cache_;
  Notes notes_;
  uint64_t address_ = 0;
};

}  // namespace

uint64_t allocate(const Request& request) {
  const Device& device = device_at(request.device);
  const std::shared_ptr<const Options> options = current_options();
  const Demand demand = demand_for(request, options->guard, options->cache);
  if (request.bytes == 0) return 0;
  if (request.bytes > kLargestRequest) fail_impossible_size(device, request.bytes);

  for (int attempt = 1;; ++attempt) {
    Cache& cache = cache_of(request.stream, request.device);
    {
      const Route route(cache, request.stream, cache.context);
      if (const uint64_t address = Attempt(route, demand, pool_for(cache, request.pool)).run()) {
        prepare_for_inspection(route, address, *options);
        return address;
      }
    }
    // Outside the route, so that the callback finds the thread's context as the program left it.
    if (!ask_to_retry(request.device, request.bytes, attempt)) {
      fail_out_of_memory(Route(cache, request.stream, cache.context), request.bytes);
    }
  }
}

void reserve(int device_number, uint64_t bytes) {
  const Device& device = device_at(device_number);
  if (bytes == 0) return;
  if (bytes > kLargestRequest) fail_impossible_size(device, bytes);
  if (!current_options()->cache) {
    fail(VRAM_ERROR_UNSUPPORTED, "nothing can be reserved with cache:off");
  }
  Cache& cache = cache_of(StreamName::none(), device_number);
  const Route route(cache, StreamName::none(), cache.context);
  const auto keep = [&](Block* block) {
    cache.heap.open_to_any_size(block);
    cache.heap.note_peaks();
  };
  if (climb_ladder(route, demand_for({.bytes = bytes}, 0, true), keep) == Outcome::kNoMemory) {
    fail_out_of_memory(route, bytes);
  }
}

}  // namespace vram
