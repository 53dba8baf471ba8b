#pragma once

#include <cstdint>

#include "replay/gpu.h"

namespace vram::bench {

struct DriverUse {
  double calls = 0;
  double memory_calls = 0;
  double modelled_ns = 0;  // every call, at its published latency
};

// The simulator's counts so far.
DriverUse driver_use(const replay::Gpu& gpu);

}  // namespace vram::bench
