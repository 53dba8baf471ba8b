// The last step of the pressure ladder: fail, and explain.
#pragma once

#include "allocator/route.h"

namespace vram {

// No lock may be held.
[[noreturn]] void fail_out_of_memory(const Route& route, uint64_t bytes);
[[noreturn]] void fail_impossible_size(const Device& device, uint64_t bytes);

}  // namespace vram
