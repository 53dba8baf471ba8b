// Giving cached memory back because the program asks. No lock may be held for these.
#pragma once

#include "allocator/cache.h"

namespace vram {

// Waits for pending work, and keeps at most `keep_bytes` of idle memory.
void trim(Device& device, uint64_t keep_bytes);

// Does so only as far as the limit and the headroom demand.
void trim_to_limit(Device& device, const Options& options);

}  // namespace vram
