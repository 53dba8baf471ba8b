#pragma once

#include <stdexcept>

namespace vram::replay {

// Thrown by Allocator::allocate. It ends a replay as not completed; anything else is an error.
class OutOfMemory : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// An option of the allocator or the simulator that was refused.
class BadSetting : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// No driver, no simulator, no such device, or a device that lacks what was asked for.
class Unavailable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace vram::replay
