// Memory that other devices and processes use. No lock may be held for these.
#pragma once

#include <memory>

#include "allocator/loan.h"

namespace vram {

void enable_peer_access(int device, int peer);

void copy(uint64_t destination, uint64_t source, uint64_t bytes, CUstream stream);

// The offer of the live block at `address`, which is made on the first call.
std::shared_ptr<Loan> lend(uint64_t address);

}  // namespace vram
