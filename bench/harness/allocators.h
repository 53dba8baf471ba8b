#pragma once

#include "harness/options.h"
#include "replay/allocator.h"

namespace vram::bench {

// vramalloc        on registered streams
// vramalloc-plain  through vram_alloc and vram_free
// driver           cuMemAlloc and cuMemFree, which cudaMalloc and cudaFree call
// driver-pool      cuMemAllocAsync, which cudaMallocAsync calls, on a pool that keeps its memory
// none             does nothing, to show what the benchmark's own loop costs
// PATH.so          a peer; see peers/plugin.h
//
// Throws BadSetting for any other name, and Unavailable if a peer does not load.
replay::AllocatorFactory allocator_factory(const AllocatorChoice& choice,
                                           const replay::GpuChoice& gpu);

bool is_peer(const AllocatorChoice& choice);
bool is_vramalloc(const AllocatorChoice& choice);

}  // namespace vram::bench
