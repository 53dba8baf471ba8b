// Undoing things where there is nobody to report a failure to.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <functional>

namespace vram {

// Runs `step` now, and again at each retry_clean_ups until it returns true. It must need no
// context.
void clean_up(std::function<bool()> step) noexcept;
void retry_clean_ups();

void clean_up_handle(CUmemGenericAllocationHandle handle) noexcept;
void clean_up_reservation(CUdeviceptr address, uint64_t size) noexcept;
// Of a reservation that one mapping fills.
void clean_up_mapped_reservation(CUdeviceptr address, uint64_t size) noexcept;

}  // namespace vram
