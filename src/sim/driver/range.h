#pragma once

#include <cstdint>

namespace vramsim {

using Address = uint64_t;

constexpr uint64_t kKiB = 1024;
constexpr uint64_t kMiB = kKiB << 10;
constexpr uint64_t kGiB = kMiB << 10;
constexpr uint64_t kTiB = kGiB << 10;
// What cuMemAlloc and pools take from a device at a time.
constexpr uint64_t kPage = 2 * kMiB;
constexpr uint64_t kAlignment = 512;
constexpr uint64_t kLongestPitch = INT32_MAX;
constexpr uint64_t kAddressLimit = 128 * kTiB;

struct Range {
  Address begin = 0;
  Address end = 0;

  uint64_t size() const { return end - begin; }
  bool empty() const { return end <= begin; }
  bool contains(Range other) const { return begin <= other.begin && other.end <= end; }
  bool overlaps(Range other) const { return begin < other.end && other.begin < end; }
};

// Saturates, so that an absurd size gives a range that nothing contains.
inline Range range_at(Address begin, uint64_t size) {
  return {begin, size > UINT64_MAX - begin ? UINT64_MAX : begin + size};
}

inline uint64_t round_down(uint64_t value, uint64_t unit) { return value & ~(unit - 1); }
inline uint64_t round_up(uint64_t value, uint64_t unit) {
  return round_down(value + unit - 1, unit);
}

inline Address address_of(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }
inline void* pointer_to(Address address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace vramsim
