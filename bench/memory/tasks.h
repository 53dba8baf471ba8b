// What vramalloc-bench can do. Each prints its result.
#pragma once

#include "harness/options.h"

namespace vram::bench {

// One trace and one allocator, roomy and tight, as JSON.
void report_efficiency(const Options& options);

// One allocator's host memory per live block, before and after a long run, as JSON.
void report_host_bytes(const Options& options);

// A table of vramalloc beside the driver's allocators, which needs no Python and no peer.
void report_short_form(const Options& options);

}  // namespace vram::bench
