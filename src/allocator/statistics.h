// Statistics, as the C API gives them. No lock may be held for these.
#pragma once

#include <vramalloc/vramalloc.h>

#include <string>

#include "allocator/cache.h"

namespace vram {

vram_stats device_stats(Device& device);
vram_stats stream_stats(Device& device, CUstream stream);
void reset_peaks(Device& device);

// Of every used device and its streams.
std::string stats_json();

// Throws VRAM_ERROR_CORRUPTION if any bookkeeping is inconsistent.
void check_device(Device& device);

}  // namespace vram
