// torch.cuda.memory_stats. Live blocks are counted as they come and go, the rest when it is read.
#pragma once

#include "snapshot.h"

namespace vram::pytorch {

using caching::DeviceStats;

class Statistics {
 public:
  explicit Statistics(Blocks& blocks) : blocks_(blocks) {}

  DeviceStats read(DeviceIndex device) {
    // It counts the pools that it serves, and refuses a bad device number.
    DeviceStats out = blocks_.native.getDeviceStats(device);
    const Counts counts = blocks_.ledger.counts(device);
    const vram_stats now = stats_of(device);
    const std::lock_guard guard(mutex_);
    Sampled& sampled = sample(device, counts, now);

    add(out.allocation, counts.blocks);
    add(out.allocated_bytes, counts.allocated);
    add(out.requested_bytes, counts.requested);
    add(out.active, counts.blocks);
    StatArray active = counts.allocated;
    active[kAll].increase(now.pending.current);
    add(out.active_bytes, active);
    add(out.segment, sampled.segments);
    add(out.inactive_split_bytes, sampled.pinned);
    add(out.reserved_bytes, sampled.reserved);
    // Both allocators count the stable segments, so their peaks cannot be added.
    Stat& reserved = out.reserved_bytes[kAll];
    const int64_t elsewhere = reserved.current - static_cast<int64_t>(now.reserved.current);
    reserved.peak = std::max(reserved.peak - sampled.reserved[kAll].peak,
                             static_cast<int64_t>(now.reserved.peak) + elsewhere);
#ifdef VRAM_TORCH_HAS_reserved_bytes_by_private_pools
    for (const auto& [id, bytes] : sampled.pools)
      add(out.reserved_bytes_by_private_pools[id], bytes);
#endif
    out.num_alloc_retries += counts.retries;
    out.num_ooms += counts.failures;
    out.num_device_alloc += static_cast<int64_t>(now.misses - sampled.misses_at_reset);
    out.num_sync_all_streams += static_cast<int64_t>(now.host_waits - sampled.waits_at_reset);
    return out;
  }

  void reset_peaks(DeviceIndex device) {
    blocks_.native.resetPeakStats(device);
    check(vram_reset_peaks(device));
    reset(device, &Stat::reset_peak);
  }

  void reset_accumulated(DeviceIndex device) {
    blocks_.native.resetAccumulatedStats(device);
    reset(device, &Stat::reset_accumulated);
    blocks_.ledger.with_counts(device, [](Counts& all) { all.retries = all.failures = 0; });
    const vram_stats now = stats_of(device);
    const std::lock_guard guard(mutex_);
    sampled_[device].misses_at_reset = now.misses;
    sampled_[device].waits_at_reset = now.host_waits;
  }

 private:
  using Amounts = std::array<int64_t, 3>;

  struct Sampled {
    StatArray reserved;
    StatArray segments;
    StatArray pinned;
    std::map<PoolId, StatArray> pools;
    std::array<uint64_t, 5> layout{};  // changes whenever the segments may have
    uint64_t misses_at_reset = 0;
    uint64_t waits_at_reset = 0;
  };

  static void add(StatArray& sum, const StatArray& more) {
    for (const size_t kind : {kAll, kSmall, kLarge}) {
      sum[kind].current += more[kind].current;
      sum[kind].peak += more[kind].peak;
      sum[kind].allocated += more[kind].allocated;
      sum[kind].freed += more[kind].freed;
    }
  }

  static void follow(StatArray& stats, const Amounts& now) {
    for (const size_t kind : {kAll, kSmall, kLarge}) {
      const int64_t change = now[kind] - stats[kind].current;
      change >= 0 ? stats[kind].increase(change) : stats[kind].decrease(-change);
    }
  }

  Sampled& sample(DeviceIndex device, const Counts& counts, const vram_stats& now) {
    Sampled& sampled = sampled_[device];
    follow(sampled.pinned, {static_cast<int64_t>(now.pinned.current), 0, 0});
    // memory_allocated() comes through here too, so the walk over all blocks is made only if
    // needed.
    const std::array<uint64_t, 5> layout{now.driver_calls, now.reserved.current, now.pooled.current,
                                         counts.pool_allocations, blocks_.stable.all().size()};
    const auto fits = [&](size_t kind) {
      return counts.allocated[kind].current <= sampled.reserved[kind].current;
    };
    if (std::exchange(sampled.layout, layout) == layout && fits(kSmall) && fits(kLarge)) {
      return sampled;
    }

    Amounts reserved{};
    Amounts segments{};
    std::map<PoolId, Amounts> pools;
    for (const SegmentInfo& segment : segments_of(blocks_, device)) {
      const auto bytes = static_cast<int64_t>(segment.total_size);
      for (const size_t kind : {kAll, segment.is_large ? kLarge : kSmall}) {
        reserved[kind] += bytes;
        ++segments[kind];
        if (segment.owner_private_pool_id == kNoPool) continue;
        pools[segment.owner_private_pool_id][kind] += bytes;
        sampled.pools.try_emplace(segment.owner_private_pool_id);
      }
    }
    // Paused and spilled blocks have segments, but no device memory.
    const auto away = static_cast<int64_t>(now.paused.current + now.spilled.current);
    reserved[kAll] = std::max<int64_t>(reserved[kAll] - away, 0);
    reserved[kSmall] = std::min(reserved[kSmall], reserved[kAll]);
    reserved[kLarge] = reserved[kAll] - reserved[kSmall];
    follow(sampled.reserved, reserved);
    follow(sampled.segments, segments);
    for (auto& [id, stats] : sampled.pools) follow(stats, pools[id]);
    return sampled;
  }

  void reset(DeviceIndex device, void (Stat::*how)()) {
    const auto apply = [how](std::initializer_list<StatArray*> arrays) {
      for (StatArray* stats : arrays) {
        for (Stat& stat : *stats) (stat.*how)();
      }
    };
    blocks_.ledger.with_counts(device, [&](Counts& counts) {
      apply({&counts.blocks, &counts.allocated, &counts.requested});
    });
    const Counts counts = blocks_.ledger.counts(device);
    const vram_stats now = stats_of(device);
    const std::lock_guard guard(mutex_);
    Sampled& sampled = sample(device, counts, now);
    apply({&sampled.reserved, &sampled.segments, &sampled.pinned});
    for (auto& [id, stats] : sampled.pools) apply({&stats});
  }

  Blocks& blocks_;
  std::mutex mutex_;
  std::map<DeviceIndex, Sampled> sampled_;
};

}  // namespace vram::pytorch
