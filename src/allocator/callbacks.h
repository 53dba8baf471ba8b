// The program's callbacks.
#pragma once

#include <vramalloc/vramalloc.h>

#include "allocator/cache.h"

namespace vram {

void set_oom_callback(vram_oom_callback callback, void* user);
void set_release_callback(vram_release_callback callback, void* user);

// Whether the program wants the request tried again. No lock may be held.
bool ask_to_retry(int device, size_t bytes, int attempt);

// The same for the processes that share the device. `round` counts from 1.
bool ask_other_processes(Cache& cache, uint64_t bytes, int round);

// Tells the program if the held block, whose pages are about to go, is a stable one.
void announce_release(const Cache& cache, const Hold& hold);

}  // namespace vram
