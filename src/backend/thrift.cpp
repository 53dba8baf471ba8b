#include "backend/thrift.h"

namespace vram {
namespace {

// Programs whose steps all differ still repeat for a while, over micro-batches and over layers, and
// growing for that would waste much. So a loop must outlast both, as most models have them.
constexpr uint64_t kLongPeriod = 256;
constexpr uint32_t kLongPeriodStreak = 6;
constexpr uint32_t kShortPeriodStreak = 32;
// A miss that returns this often is a habit, however unevenly it comes.
constexpr uint32_t kHabit = 128;

}  // namespace

// The same request, with the same bytes live, is the same point of a loop. Recycling there would
// move the same memory to and fro for ever; growing ends that.
bool Thrift::is_looping(const Heap& heap, uint64_t size) {
  uint64_t now = 0;
  heap.for_each_cache_pool([&](const Pool& pool) { now += pool.allocations; });
  const uint64_t signature =
      (heap.usage().requested.current * 0x9e3779b97f4a7c15 + size) * 0xff51afd7ed558ccd;
  Sighting& seen = sightings_[signature >> (64 - kSightingBits)];
  if (seen.signature != signature) seen = {signature, now};
  if (now > seen.time) {
    seen.streak = now - seen.time == seen.period ? seen.streak + 1 : 1;
    seen.period = now - seen.time;
    ++seen.count;
  }
  seen.time = now;
  if (seen.streak >= (seen.period >= kLongPeriod ? kLongPeriodStreak : kShortPeriodStreak)) {
    // Growing shifts later blocks, and with them the loop's other misses.
    looping_until_ = now + 2 * seen.period;
  }
  return now < looping_until_ || seen.count >= kHabit;
}

uint64_t Thrift::bytes_to_recycle(const Heap& heap, uint64_t size, uint64_t growth) {
  const uint64_t demand = demand_with(heap, size);
  const auto slack = static_cast<uint64_t>(static_cast<double>(demand) * slack_);
  const uint64_t excess = saturating_sub(heap.usage().reserved.current + growth,
                                         demand + std::max(slack, least_slack_));
  return excess == 0 || is_looping(heap, size) ? 0 : excess;
}

}  // namespace vram
