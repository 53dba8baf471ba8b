#pragma once

#include <cstdint>

namespace vram::test {

// How often this thread has called malloc and its kin, from any library.
uint64_t host_allocations();

}  // namespace vram::test
