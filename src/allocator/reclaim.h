// Turns memory that was waiting for something into memory that can be used.
#pragma once

#include <optional>

#include "allocator/cache.h"
#include "allocator/ordering.h"

namespace vram {

// The cache's lock must be held for these.

// Whether the hold awaits more than streams: a graph, an importer or the delay.
bool is_held_beyond_streams(const Hold& hold);

// If the block awaits nothing but the stream that freed it: the stamp that it awaits there, or 0.
std::optional<uint64_t> stamp_for_reuse(const Hold& hold);
// Files the held block if it need not be held any longer, and says whether it did.
bool try_to_end(Cache& cache, Hold& hold);
// Moves the finished idle blocks of all streams but `keeper` to the clean pool.
void sweep_finished(Cache& cache, const Pool& keeper, std::optional<Arena> only = std::nullopt);
// The marker with the most memory behind it, if any memory is behind one.
std::optional<Wait> most_useful_wait(const Cache& cache);
// Ends the delay of the oldest freed blocks, until at most `bytes` are delayed.
bool shorten_delay(Cache& cache, uint64_t bytes);
Releasing releasing_now(const Cache& cache, const Route* caller);

// Polls the streams, drops dead graphs, ends holds and does the backend's deferred work. The
// device's mutex must be held, and not the cache's lock, inside a WorkScope.
void reclaim(Cache& cache, const Polling& polling);

}  // namespace vram
