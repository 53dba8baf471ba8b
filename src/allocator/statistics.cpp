#include "allocator/statistics.h"

#include <spdlog/fmt/ranges.h>

#include <algorithm>
#include <array>

#include "allocator/reclaim.h"
#include "allocator/registry.h"
#include "base/error.h"
#include "base/settings.h"

namespace vram {
namespace {

template <typename Member>
struct Field {
  const char* name;
  Member vram_stats::*member;
};

constexpr auto kGauges = std::to_array<Field<vram_gauge>>({{"requested", &vram_stats::requested},
                                                           {"allocated", &vram_stats::allocated},
                                                           {"reserved", &vram_stats::reserved},
                                                           {"cached", &vram_stats::cached},
                                                           {"pending", &vram_stats::pending},
                                                           {"pooled", &vram_stats::pooled},
                                                           {"pinned", &vram_stats::pinned}});
constexpr auto kCounts =
    std::to_array<Field<uint64_t>>({{"live_blocks", &vram_stats::live_blocks},
                                    {"hits", &vram_stats::hits},
                                    {"misses", &vram_stats::misses},
                                    {"failures", &vram_stats::failures},
                                    {"driver_calls", &vram_stats::driver_calls},
                                    {"host_waits", &vram_stats::host_waits},
                                    {"stream_waits", &vram_stats::stream_waits},
                                    {"pages_moved", &vram_stats::pages_moved}});

vram_gauge gauge(uint64_t current, uint64_t peak) { return {current, std::max(current, peak)}; }
vram_gauge gauge(const Gauge& from) { return gauge(from.current, from.peak); }

vram_stats with_counters(const Counters& counters, uint64_t allocations) {
  return {.hits = allocations - counters.misses,
          .misses = counters.misses,
          .failures = counters.failures,
          .driver_calls = counters.driver_calls,
          .host_waits = counters.host_waits,
          .stream_waits = counters.stream_waits,
          .pages_moved = counters.pages_moved};
}

double fragmentation(uint64_t usable, uint64_t cached) {
  return cached != 0 ? 1 - static_cast<double>(usable) / static_cast<double>(cached) : 0;
}

uint64_t largest_idle(const Pool& pool) {
  uint64_t largest = 0;
  pool.for_each_idle([&](const Block* block) { largest = std::max(largest, block->size); });
  return largest;
}

// The cache's lock must be held for the next two.

vram_stats stats_of(const Cache& cache, Stream& stream) {
  const Pool& pool = stream.pool;
  uint64_t pinned = 0;
  pool.for_each_idle([&](const Block* block) {
    cache.heap.for_each_extent(block, [&](const Extent& extent) {
      if (extent.users == 0) return;
      pinned += std::min(extent.end(), block->end()) - std::max(extent.address, block->address);
    });
  });
  stream.peak_pinned = std::max(stream.peak_pinned, pinned);

  vram_stats stats = with_counters(stream.counters, pool.allocations);
  stats.requested = gauge(pool.requested);
  stats.allocated = gauge(pool.allocated);
  stats.reserved = gauge(pool.reserved(), pool.peak_reserved);
  stats.cached = gauge(pool.idle);
  stats.pending = gauge(pool.pending);
  stats.pinned = gauge(pinned, stream.peak_pinned);
  stats.largest_block = largest_idle(pool);
  stats.fragmentation = fragmentation(stats.largest_block, pool.idle.current);
  stats.live_blocks = pool.allocations - pool.frees;
  return stats;
}

// Leaves the largest idle block, rather than the largest request, in `largest_block`.
vram_stats stats_of(Cache& cache) {
  const Usage& usage = cache.heap.usage();
  const Backend& backend = *cache.backend;
  vram_stats stats =
      with_counters(cache.counters, cache.streams.allocations() + cache.heap.clean().allocations);
  stats.driver_calls = backend.driver_calls();
  stats.pages_moved = backend.pages_moved();
  stats.requested = gauge(usage.requested);
  stats.allocated = gauge(usage.allocated);
  stats.reserved = gauge(usage.reserved.current + backend.stranded_bytes(), usage.reserved.peak);
  stats.cached = gauge(usage.cached(), usage.peak_cached);
  stats.pending = gauge(usage.pending.current + backend.stranded_bytes(), usage.pending.peak);
  stats.pooled = gauge(usage.pooled);
  stats.pinned = gauge(usage.pinned(), usage.peak_pinned);
  cache.heap.for_each_cache_pool([&](const Pool& pool) {
    stats.live_blocks += pool.allocations - pool.frees;
    stats.largest_block = std::max(stats.largest_block, largest_idle(pool));
  });
  return stats;
}

// Ends the holds that are over, so that nothing reads as pending that is not.
void bring_up_to_date(Cache& cache) {
  {
    const SpinGuard guard(cache.lock);
    if (cache.holds.empty() && cache.captures.all.empty()) return;
  }
  const WorkScope scope(cache.context->handle());
  reclaim(cache, {});
}

std::string json_members(const vram_stats& stats) {
  std::string json;
  for (const auto& [name, member] : kGauges) {
    json += formatted(R"("{}":{{"current":{},"peak":{}}},)", name, (stats.*member).current,
                      (stats.*member).peak);
  }
  for (const auto& [name, member] : kCounts) json += formatted(R"("{}":{},)", name, stats.*member);
  return json + formatted(R"("largest_block":{},"fragmentation":{})", stats.largest_block,
                          stats.fragmentation);
}

// Empty for a device that is not in use.
std::string device_json(Device& device) {
  const vram_stats stats = device_stats(device);
  const char* backend = nullptr;
  std::vector<std::pair<uint64_t, vram_stats>> streams;
  const std::lock_guard device_guard(device.mutex);
  for_each_open_cache(device, [&](Cache& cache) {
    backend = backend_name(cache.backend->kind());
    const SpinGuard guard(cache.lock);
    for (const auto& stream : cache.streams.all()) {
      if (!stream->is_whole_context) streams.emplace_back(stream->key.id, stats_of(cache, *stream));
    }
  });
  if (backend == nullptr) return {};
  std::vector<std::string> parts;
  parts.reserve(streams.size());
  for (const auto& [id, of_stream] : streams) {
    parts.push_back(formatted(R"({{"stream_id":{},{}}})", id, json_members(of_stream)));
  }
  return formatted(R"({{"device":{},"backend":"{}",{},"streams":[{}]}})", device.ordinal, backend,
                   json_members(stats), fmt::join(parts, ","));
}

}  // namespace

vram_stats device_stats(Device& device) {
  const std::shared_ptr<const Options> options = current_options();
  vram_stats sum{};
  uint64_t available = 0;
  uint64_t page = 1;
  const std::lock_guard device_guard(device.mutex);
  for_each_open_cache(device, [&](Cache& cache) {
    bring_up_to_date(cache);
    const WorkScope scope(cache.context->handle());
    available = device.budget.room(*options).available;
    page = cache.backend->page();
    const SpinGuard guard(cache.lock);
    const vram_stats stats = stats_of(cache);
    for (const auto& [name, member] : kGauges) {
      (sum.*member).current += (stats.*member).current;
      (sum.*member).peak += (stats.*member).peak;
    }
    for (const auto& [name, member] : kCounts) sum.*member += stats.*member;
    sum.largest_block = std::max(sum.largest_block, stats.largest_block);
  });
  // Whole idle handles can be moved together, and whole idle segments traded for one.
  const uint64_t movable = sum.cached.current - sum.pinned.current;
  sum.fragmentation = fragmentation(std::max(sum.largest_block, movable), sum.cached.current);
  sum.largest_block = std::max(sum.largest_block, round_down(available + movable, page));
  return sum;
}

vram_stats stream_stats(Device& device, CUstream stream) {
  Cache* cache = nullptr;
  std::shared_ptr<Context> context;
  {
    const std::lock_guard device_guard(device.mutex);
    for_each_open_cache(device, [&](Cache& open) {
      bring_up_to_date(open);
      cache = &open;
    });
    if (cache == nullptr) return {};
    context = context_of(StreamName::raw(stream), device.ordinal, cache->context);
    // A stream of another device may have freed blocks here, as a guest.
    for_each_open_cache(device, [&](Cache& open) {
      if (open.context == context) cache = &open;
    });
  }
  const Route route(*cache, StreamName::raw(stream), context);
  const SpinGuard guard(cache->lock);
  return route.stream ? stats_of(*cache, *route.stream) : vram_stats{};
}

void reset_peaks(Device& device) {
  const std::lock_guard device_guard(device.mutex);
  for_each_open_cache(device, [](Cache& cache) {
    const SpinGuard guard(cache.lock);
    cache.heap.reset_peaks();
    for (const auto& stream : cache.streams.all()) stream->peak_pinned = 0;
  });
}

std::string stats_json() {
  std::vector<std::string> parts;
  for_each_device(VRAM_ALL_DEVICES, [&](Device& device) { parts.push_back(device_json(device)); });
  std::erase(parts, "");
  return formatted(R"({{"version":1,"devices":[{}]}})", fmt::join(parts, ","));
}

void check_device(Device& device) {
  const std::lock_guard device_guard(device.mutex);
  uint64_t reserved = 0;
  for (Cache* cache = first_cache; cache != nullptr; cache = cache->next) {
    if (&cache->device != &device || cache->context == nullptr) continue;
    const SpinGuard guard(cache->lock);
    cache->heap.check();
    uint64_t held = 0;
    for (const Hold& hold : cache->holds) held += hold.block->size;
    if (held != cache->heap.usage().pending.current) {
      fail(VRAM_ERROR_CORRUPTION, "{} bytes are pending, but {} are held",
           cache->heap.usage().pending.current, held);
    }
    reserved += cache->heap.usage().reserved.current + cache->backend->stranded_bytes();
  }
  if (reserved != device.budget.reserved()) {
    fail(VRAM_ERROR_CORRUPTION, "{} bytes are reserved, but the budget says {}", reserved,
         device.budget.reserved());
  }
}

}  // namespace vram
