#pragma once

#include <map>
#include <set>
#include <utility>

#include "sim/driver/range.h"

namespace vramsim {

// Unused addresses. The range given back last is the first to be handed out again.
class FreeRanges {
 public:
  // Ranges are not joined across multiples of `fence`, unless it is 0.
  explicit FreeRanges(uint64_t fence = 0) : fence_(fence) {}

  // Returns 0 if nothing fits.
  Address take(uint64_t size, uint64_t alignment);
  bool take_exactly(Range range);
  // Returns the free range that `range` has become part of.
  Range give(Range range);

 private:
  bool fenced(Address at) const { return fence_ != 0 && at % fence_ == 0; }
  void insert(Range range);
  void remove(Range range);

  uint64_t fence_;
  Address last_given_ = 0;
  std::map<Address, Address> ends_;
  std::set<std::pair<uint64_t, Address>> by_size_;
};

}  // namespace vramsim
