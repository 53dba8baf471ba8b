#include "explain/moment.h"

#include <algorithm>

#include "explain/formats.h"

namespace vram::explain {
namespace {

Ranges merged(Ranges ranges) {
  std::ranges::sort(ranges);
  Ranges result;
  for (const auto& [start, end] : ranges) {
    if (result.empty() || start > result.back().second) result.emplace_back(start, end);
    result.back().second = std::max(result.back().second, end);
  }
  return result;
}

// Both must be merged.
Ranges without(const Ranges& ranges, const Ranges& holes) {
  Ranges result;
  auto hole = holes.begin();
  for (auto [start, end] : ranges) {
    while (start < end) {
      while (hole != holes.end() && hole->second <= start) ++hole;
      const uint64_t stop = hole != holes.end() ? std::min(end, hole->first) : end;
      if (start < stop) result.emplace_back(start, stop);
      start = stop < end ? hole->second : end;
    }
  }
  return result;
}

}  // namespace

// The allocator and the ledger cannot be locked together, so look again if an event came between.
Moment Moment::take() {
  constexpr int kMostTries = 3;
  Moment moment;
  for (int tries = 1; moment.time_us == 0 && tries <= kMostTries; ++tries) {
    uint64_t events = 0;
    with_ledger([&](const Ledger& ledger) { events = ledger.event_count(); });
    for (const DeviceInUse& device : devices_in_use()) {
      std::vector<SurveyedBlock>& blocks = moment.blocks[device.ordinal];
      if (device.device == nullptr) continue;
      blocks = is_cuda_usable() ? survey(*device.device) : last_survey(*device.device);
    }
    with_ledger([&](const Ledger& ledger) {
      if (ledger.event_count() != events && tries < kMostTries) return;
      moment.known = ledger.blocks();
      moment.history = ledger.history();
      moment.time_us = ledger.now_us();
    });
  }
  // What the preload only saw is an allocation of the driver's, and so a segment of its own.
  for (const auto& [address, block] : moment.known) {
    if (block.is_served) continue;
    moment.blocks[block.device].push_back({address, block.bytes, block.bytes, nullptr, nullptr,
                                           BlockState::kLive, Arena::kLarge, 0, true});
  }
  return moment;
}

Ranges Moment::unmapped_since(int device) const {
  Ranges used;
  for (const Event& event : history) {
    if (event.device != device || event.address == 0) continue;
    used.emplace_back(event.address, event.address + event.bytes);
  }
  Ranges mapped;
  if (const auto found = blocks.find(device); found != blocks.end()) {
    for (const SurveyedBlock& block : found->second) {
      mapped.emplace_back(block.address, block.address + block.size);
    }
  }
  return without(merged(std::move(used)), merged(std::move(mapped)));
}

}  // namespace vram::explain
