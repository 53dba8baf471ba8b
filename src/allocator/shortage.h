#pragma once

#include <cstdint>

#include "allocator/cache.h"

namespace vram {

// Thrown, with no lock held, for a request that nothing could serve. The layer above explains why.
struct Shortage {
  Device& device;
  Cache* cache;  // null for a size that no device has
  uint64_t bytes;
  bool is_capturing;  // so that idle memory could not be given back
};

}  // namespace vram
