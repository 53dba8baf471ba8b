#pragma once

#include "replay/gpu.h"

namespace vram::cli {

// Writes and reads back blocks on the GPU's first two streams, across frees and reuse, and checks
// that the allocator ends up holding nothing. Holds 25 MiB at most. Throws what went wrong.
void self_test(const replay::Gpu& gpu);

}  // namespace vram::cli
