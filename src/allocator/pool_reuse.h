#pragma once

#include "allocator/ladder.h"

namespace vram {

// A block freed into a private pool waits for its stream before it is idle there, but that stream
// itself need not wait. This gives a claimed block, stamped for the route's stream, from such
// memory and the pool's idle memory next to it; or null if none fits, or an idle block fits better.
// The cache's lock must be held.
Block* claim_own_frees(const Route& route, const Demand& demand,
                       const std::shared_ptr<PrivatePool>& home);

}  // namespace vram
