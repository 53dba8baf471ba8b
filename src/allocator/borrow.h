#pragma once

#include "allocator/route.h"

namespace vram {

// Takes memory that is still pending on other streams into the route's pool, by making its stream
// wait for them: one block's worth if one fits, else all. Says whether it took any. The device's
// mutex must be held, and not the cache's lock.
bool borrow_from_other_streams(const Route& route, uint64_t size, Arena arena);

}  // namespace vram
