// Learns how far each stream has got, through markers. Unless it says otherwise, a function here is
// called without the cache's lock.
#pragma once

#include <absl/types/span.h>

#include "allocator/cache.h"
#include "allocator/route.h"

namespace vram {

// Records a marker on `stream`, through a handle that is known to mean it and not to be capturing.
// Returns a new stamp for the work queued so far.
uint64_t mark(Cache& cache, Stream& stream, CUstream handle);

// A point after the work queued so far on the route's stream. If no event can be recorded there
// now, it gets its marker when one can.
Wait wait_after(const Route& route);

struct Polling {
  const Route* caller = nullptr;  // a stream that this call brought, which may be marked
  bool will_wait = false;         // the caller is ready to block
  // The program has asked for all that can be had, so even one that never frees without a stream
  // gets a context-wide marker.
  bool is_trim = false;
};

// Marks the streams that may be marked, and asks the driver which markers have happened.
void poll(Cache& cache, const Polling& polling);

// Blocks until `wait`, which has a marker, is over. Counted for `caller`, which may be null.
void wait_on_host(Cache& cache, const Wait& wait, Stream* caller);

// Makes the route's stream wait, and raises each wait's stamp to all that this covered.
void wait_on_stream(const Route& route, absl::Span<Wait> waits);

// Whether some stream of the context is known or feared to be capturing. The lock must be held.
inline bool may_be_capturing(const Cache& cache) {
  return cache.main->captures.open_count != 0 || !cache.captures.announcements.empty();
}

}  // namespace vram
