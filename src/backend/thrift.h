#pragma once

#include <array>
#include <cstdint>

#include "heap/heap.h"

namespace vram {

// Decides, while the device has room, whether a miss is answered by growing or by recycling idle
// memory: moving its pages, or trading its segments for new ones.
class Thrift {
 public:
  // `slack` is how far reserved bytes may run ahead of the most that was ever allocated.
  explicit Thrift(double slack) : slack_(slack) {}

  // How many of the `growth` bytes that a request of `size` lacks should come from idle memory.
  uint64_t bytes_to_recycle(const Heap& heap, uint64_t size, uint64_t growth);

 private:
  double slack_;
  std::array<uint64_t, 4096> seen_{};
  uint64_t last_high_water_ = 0;
  double extra_ = 0;
};

}  // namespace vram
