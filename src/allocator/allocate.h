// Allocation of every kind. The warm path (warm.h) is a short cut through the commonest.
#pragma once

#include "allocator/route.h"

namespace vram {

struct Request {
  uint64_t bytes = 0;
  int device = 0;
  StreamName stream;
  uint64_t alignment = 0;
  bool is_stable = false;
  PrivatePool* pool = nullptr;
  bool is_whole = false;  // one cuMemAlloc, for a request with no stream
};

// Returns the block's address, or 0 for no bytes. This and the next throw a Shortage.
uint64_t allocate(const Request& request);

// Makes sure that the cache holds `bytes` in one clean piece.
void reserve(int device, uint64_t bytes);

}  // namespace vram
