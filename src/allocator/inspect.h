// Debug mode: guard bytes, fills and the list of leaks; and the mode with no cache. No lock may be
// held for these.
#pragma once

#include <string>

#include "allocator/route.h"

namespace vram {

// Queues the fill and the guard bytes of a new block. A failure frees the block again.
void prepare_for_inspection(const Route& route, uint64_t address, const Options& options);

// If the options or the block call for it, waits for the block's work, then checks its guard bytes
// and fills it. Returns a description of any damage.
std::string inspect_freed(const Route& route, Hold& hold, const Options& options);

// Gives the solitary and spilled blocks whose work has finished back to the driver. A failure
// leaves them for later.
void release_at_once(const Route& route);

}  // namespace vram
