#include "backend/thrift.h"

#include "backend/tune.h"

namespace vram {

uint64_t Thrift::bytes_to_recycle(const Heap& heap, uint64_t size, uint64_t growth) {
  const Usage& usage = heap.usage();
  const uint64_t demand = std::max(heap.high_water(), usage.allocated.current + size);
  const auto target = static_cast<uint64_t>(static_cast<double>(demand) * (1 + slack_));
  const uint64_t excess = saturating_sub(usage.reserved.current + growth, target);
  if (excess == 0) return 0;
  const uint64_t signature = (usage.requested.current * 0x9e3779b97f4a7c15 + size) * 0xff51afd7ed558ccd;
  uint64_t& slot = seen_[signature >> 52];
  if (slot == signature && TUNE(REPEAT, 1)) return 0;
  slot = signature;
  return excess;
}

}  // namespace vram
