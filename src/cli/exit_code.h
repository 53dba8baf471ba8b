#pragma once

#include <cstdint>
#include <stdexcept>

namespace vram::cli {

enum class ExitCode : uint8_t {
  kSuccess = 0,
  kError = 1,
  kBadInput = 2,
  kOutOfMemory = 3,
  kFindings = 4,
  kUnavailable = 5
};

// A flag with a bad value, or flags that contradict each other.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace vram::cli
