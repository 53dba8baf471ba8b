// Statistics, as the C API gives them. No lock may be held for these.
#pragma once

#include <vramalloc/vramalloc.h>

#include <array>
#include <utility>
#include <vector>

#include "allocator/cache.h"

namespace vram {

template <typename Member>
struct StatsField {
  const char* name;
  Member vram_stats::*member;
};

inline constexpr auto kGauges =
    std::to_array<StatsField<vram_gauge>>({{"requested", &vram_stats::requested},
                                           {"allocated", &vram_stats::allocated},
                                           {"reserved", &vram_stats::reserved},
                                           {"cached", &vram_stats::cached},
                                           {"pending", &vram_stats::pending},
                                           {"pooled", &vram_stats::pooled},
                                           {"pinned", &vram_stats::pinned},
                                           {"paused", &vram_stats::paused},
                                           {"spilled", &vram_stats::spilled}});
inline constexpr auto kCounts =
    std::to_array<StatsField<uint64_t>>({{"live_blocks", &vram_stats::live_blocks},
                                         {"hits", &vram_stats::hits},
                                         {"misses", &vram_stats::misses},
                                         {"failures", &vram_stats::failures},
                                         {"driver_calls", &vram_stats::driver_calls},
                                         {"host_waits", &vram_stats::host_waits},
                                         {"stream_waits", &vram_stats::stream_waits},
                                         {"pages_moved", &vram_stats::pages_moved},
                                         {"spills", &vram_stats::spills}});

// The most that one idle block could serve. Unlike the rest, it needs the cache's lock.
uint64_t largest_idle_request(const Heap& heap);

vram_stats device_stats(Device& device);
// The same with no driver call and no mutex, for messages and for exit. `largest_block` is 0.
vram_stats last_stats(Device& device);
vram_stats stream_stats(Device& device, CUstream stream);
// Keyed by the driver's stream ids.
std::vector<std::pair<uint64_t, vram_stats>> stats_by_stream(Device& device);
void reset_peaks(Device& device);

struct Peaks {
  LiveBytes live;
  uint64_t reserved = 0;
};
// Those since the previous call. It and reset_peaks do not disturb each other.
Peaks take_peaks(Device& device);

// Null for a device that is not in use.
const char* backend_in_use(Device& device);

// Throws VRAM_ERROR_CORRUPTION if any bookkeeping is inconsistent.
void check_device(Device& device);

}  // namespace vram
