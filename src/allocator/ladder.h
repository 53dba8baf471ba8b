// The pressure ladder: what a miss tries, cheapest first.
#pragma once

#include <absl/functional/function_ref.h>

#include "allocator/route.h"

namespace vram {

struct Demand {
  uint64_t bytes = 0;  // as the program asked
  uint64_t size = 0;   // of the block
  uint64_t alignment = kAlignment;
  Arena arena = Arena::kSmall;
  bool is_solitary = false;
  bool is_stable = false;
  const PrivatePool* home = nullptr;  // whose idle blocks may serve it too

  // An idle block of this size holds the block at any address.
  uint64_t span() const { return size + saturating_sub(alignment, alignment_in(arena)); }
};

// The best-fitting idle block of a pool, or null. The cache's lock must be held.
Block* best_fit(const Heap& heap, const Pool& pool, const Demand& demand, bool may_pin = false);

enum class Outcome : uint8_t { kHit, kMiss, kNoMemory, kPaused };

// Finds memory for the demand and passes it to `take`, with the cache's lock held: an idle block in
// its home, the route's pool or the clean one, or a claimed block for a solitary demand. No lock
// may be held.
Outcome climb_ladder(const Route& route, const Demand& demand,
                     absl::FunctionRef<void(Block*)> take);

}  // namespace vram
