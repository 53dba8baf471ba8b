#pragma once

// In this mode cuda.h declares every version of each function and its per-thread twin under its
// symbol's name, so the compiler checks each definition here against NVIDIA's prototype.
#define __CUDA_API_VERSION_INTERNAL  // NOLINT(bugprone-reserved-identifier)
#include <cstdint>
#include <cstdlib>
#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop
