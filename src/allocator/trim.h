// Giving cached memory back.
#pragma once

#include "allocator/cache.h"
#include "allocator/ordering.h"

namespace vram {

// No lock may be held for these.

// Waits for pending work, and keeps at most `keep_bytes` of idle memory.
void trim(Device& device, uint64_t keep_bytes);

// Does so only as far as the limit and the headroom demand.
void trim_to_limit(Device& device, const Options& options);

// Gives back `bytes` of device memory, or as much as is idle with its work finished, and returns
// how much. It waits for no work, and leaves a context alone while a capture is announced there.
uint64_t release_idle(Device& device, uint64_t bytes);

// The device's mutex must be held for these.

// As release_idle, for one cache.
void release_finished(Cache& cache, const Polling& polling, uint64_t bytes);

// Waits for pending work, letting go of the mutex meanwhile, and gives back all idle memory.
void empty_cache(Cache& cache, std::unique_lock<std::mutex>& device_guard);

}  // namespace vram
