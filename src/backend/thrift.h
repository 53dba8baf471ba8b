#pragma once

#include <array>
#include <cstdint>

#include "heap/heap.h"

namespace vram {

// The most that the program has had allocated, counting a request of `size`.
inline uint64_t demand_with(const Heap& heap, uint64_t size) {
  return std::max(heap.high_water(), heap.usage().allocated.current + size);
}

// Decides, while the device has room, whether a miss is answered by growing or by recycling idle
// memory: moving its pages, or trading its segments for new ones.
class Thrift {
 public:
  // Reserved bytes may run ahead of demand by `slack` of it, and by `least_slack` in any case.
  Thrift(double slack, uint64_t least_slack) : slack_(slack), least_slack_(least_slack) {}

  // How much idle memory to recycle, when a request of `size` would otherwise add `growth` bytes.
  uint64_t bytes_to_recycle(const Heap& heap, uint64_t size, uint64_t growth);

 private:
  // A miss that called for recycling. Time is counted in allocations.
  struct Sighting {
    uint64_t signature = 0;
    uint64_t time = 0;
    uint64_t period = 0;
    uint32_t count = 0;
    uint32_t streak = 0;  // repeats in a row that came one period apart
  };

  bool is_looping(const Heap& heap, uint64_t size);

  static constexpr int kSightingBits = 11;

  double slack_;
  uint64_t least_slack_;
  uint64_t looping_until_ = 0;
  std::array<Sighting, size_t{1} << kSightingBits> sightings_{};
};

}  // namespace vram
