#include "sim/driver/free_ranges.h"

#include <iterator>

namespace vramsim {

Address FreeRanges::take(uint64_t size, uint64_t alignment) {
  if (last_given_ % alignment == 0 && take_exactly(range_at(last_given_, size))) return last_given_;
  for (auto it = by_size_.lower_bound({size, 0}); it != by_size_.end(); ++it) {
    const Address start = round_up(it->second, alignment);
    if (start - it->second > it->first - size) continue;
    take_exactly(range_at(start, size));
    return start;
  }
  return 0;
}

bool FreeRanges::take_exactly(Range range) {
  const auto after = ends_.upper_bound(range.begin);
  if (after == ends_.begin()) return false;
  const Range hole{std::prev(after)->first, std::prev(after)->second};
  if (!hole.contains(range)) return false;
  remove(hole);
  insert({hole.begin, range.begin});
  insert({range.end, hole.end});
  return true;
}

Range FreeRanges::give(Range range) {
  last_given_ = range.begin;
  if (const auto next = ends_.find(range.end); next != ends_.end() && !fenced(range.end)) {
    range.end = next->second;
    remove({next->first, next->second});
  }
  const auto after = ends_.lower_bound(range.begin);
  if (after != ends_.begin() && std::prev(after)->second == range.begin && !fenced(range.begin)) {
    const Range before{std::prev(after)->first, range.begin};
    remove(before);
    range.begin = before.begin;
  }
  insert(range);
  return range;
}

void FreeRanges::insert(Range range) {
  if (range.empty()) return;
  ends_.emplace(range.begin, range.end);
  by_size_.emplace(range.size(), range.begin);
}

void FreeRanges::remove(Range range) {
  ends_.erase(range.begin);
  by_size_.erase({range.size(), range.begin});
}

}  // namespace vramsim
