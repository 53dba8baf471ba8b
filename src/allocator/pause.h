// Pausing and resuming, one device at a time. No lock may be held.
#pragma once

#include <vramalloc/vramalloc.h>

#include "allocator/cache.h"
#include "backend/stash.h"

namespace vram {

// Null, which means everything, for a null name. Throws unless the tag is pausable.
const Tag* pausable_tag(const char* name);

// Adds what it did to `result`.
void pause(Device& device, const Tag* tag, Stash& stash, vram_pause_result& result);

// Throws a Shortage if it does not fit.
void resume(Device& device, const Tag* tag);

}  // namespace vram
