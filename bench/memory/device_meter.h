// On a real device there is no simulator to count bytes or to shrink the device.
#pragma once

#include <cstdint>
#include <optional>

#include "replay/allocator.h"

namespace vram::bench {

// The same allocator, whose peak is how far the device's free memory fell. With a `capacity`,
// ballast first takes all free memory beyond it. Other users of the device would spoil both.
replay::AllocatorFactory metered(replay::AllocatorFactory factory,
                                 std::optional<uint64_t> capacity);

}  // namespace vram::bench
