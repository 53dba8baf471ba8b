#include "api/model/shadow.h"

#include <algorithm>

namespace vram::test {
namespace {

void raise(vram_gauge& gauge, uint64_t bytes) {
  gauge.current += bytes;
  gauge.peak = std::max(gauge.peak, gauge.current);
}

}  // namespace

void Shadow::add(const Block& block, const vram_request& request) {
  const CUdeviceptr start = address(block.ptr);
  const vram_block_info info = block_info(block.ptr);
  require(start % std::max<size_t>(request.alignment, 512) == 0, "the block is aligned");
  require(info.base == block.ptr && info.device == request.device, "look-up finds the block");
  require_equal(info.requested, request.bytes, "the size found by look-up");
  require_equal(info.flags & ~VRAM_BLOCK_SPILLED,
                (request.flags & VRAM_ALLOC_STABLE) != 0 ? VRAM_BLOCK_STABLE : 0,
                "the flags found by look-up");
  require(info.allocated >= info.requested, "rounding never shrinks a block");

  const std::lock_guard lock(mutex_);
  const auto next = live_.lower_bound(start);
  require(next == live_.end() || start + info.allocated <= next->first,
          "the block ends before the next live one");
  require(
      next == live_.begin() || std::prev(next)->first + std::prev(next)->second.allocated <= start,
      "the block starts after the previous live one");
  live_.emplace(start, info);
  Totals& totals = devices_.at(info.device);
  raise(totals.requested, info.requested);
  raise(totals.allocated, info.allocated);
  ++totals.blocks;
}

void Shadow::remove(const Block& block) {
  const std::lock_guard lock(mutex_);
  const vram_block_info info = live_.extract(address(block.ptr)).mapped();
  Totals& totals = devices_.at(info.device);
  totals.requested.current -= info.requested;
  totals.allocated.current -= info.allocated;
  --totals.blocks;
}

void Shadow::reset_peaks() {
  const std::lock_guard lock(mutex_);
  for (Totals& totals : devices_) {
    totals.requested.peak = totals.requested.current;
    totals.allocated.peak = totals.allocated.current;
  }
}

void Shadow::require_consistent(const vram_stats& figures) {
  require_equal(figures.allocated.current + figures.cached.current + figures.pending.current +
                    figures.pooled.current,
                figures.reserved.current + figures.paused.current + figures.spilled.current,
                "the sum of the parts");
  require(figures.requested.current <= figures.allocated.current, "requested <= allocated");
  require(figures.pinned.current <= figures.cached.current, "pinned <= cached");
  require(figures.fragmentation >= 0 && figures.fragmentation <= 1, "fragmentation is a share");
  for (const vram_gauge& gauge :
       {figures.requested, figures.allocated, figures.reserved, figures.cached, figures.pending,
        figures.pooled, figures.pinned}) {
    require(gauge.current <= gauge.peak, "no gauge is above its peak");
    require(gauge.peak <= figures.reserved.peak + figures.paused.peak + figures.spilled.peak,
            "no peak is above that of all the memory");
  }
}

void Shadow::require_exact(int device, const vram_stats& figures) const {
  const std::lock_guard lock(mutex_);
  const Totals& totals = devices_.at(device);
  require_equal(figures.live_blocks, totals.blocks, "live_blocks");
  require_equal(figures.requested.current, totals.requested.current, "requested");
  require_equal(figures.requested.peak, totals.requested.peak, "the peak of requested");
  require_equal(figures.allocated.current, totals.allocated.current, "allocated");
  require_equal(figures.allocated.peak, totals.allocated.peak, "the peak of allocated");
}

size_t Shadow::requested_bytes(int device) const {
  const std::lock_guard lock(mutex_);
  return devices_.at(device).requested.current;
}

size_t Shadow::touched_bytes(int device) const {
  const std::lock_guard lock(mutex_);
  size_t bytes = 0;
  CUdeviceptr counted_to = 0;
  for (const auto& [start, info] : live_) {
    if (info.device != device) continue;
    const CUdeviceptr end = whole_pages(start + info.allocated);
    bytes += end - std::max(counted_to, start / kPage * kPage);
    counted_to = end;
  }
  return bytes;
}

}  // namespace vram::test
