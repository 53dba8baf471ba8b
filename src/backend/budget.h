#pragma once

#include <atomic>
#include <cstdint>

#include "base/options.h"

namespace vram {

// How much more may be reserved, at one moment.
struct Room {
  uint64_t allowed = 0;    // by the limit and the headroom
  uint64_t available = 0;  // the part of that which the device has free
  uint64_t ceiling = 0;    // what is reserved already, plus what is available
  uint64_t device_free = 0;
};

// What all contexts on one device hold from the driver, against what the options let them.
class Budget {
 public:
  explicit Budget(uint64_t total) : total_(total) {}
  // For the host memory that a device may spill to.
  static Budget of_host() { return Budget(0); }

  bool is_of_host() const { return total_ == 0; }
  uint64_t total() const { return total_; }
  uint64_t reserved() const { return reserved_; }
  uint64_t limit(const Options& options) const;
  // A limit for this device alone. The lower of it and the option counts.
  void set_own_limit(uint64_t bytes) { own_limit_ = bytes; }
  // A context of the device must be current.
  Room room(const Options& options) const;

  void charge(uint64_t bytes) { reserved_ += bytes; }
  void refund(uint64_t bytes) { reserved_ -= bytes; }

 private:
  uint64_t total_;
  std::atomic<uint64_t> own_limit_{UINT64_MAX};
  std::atomic<uint64_t> reserved_{0};
};

}  // namespace vram
