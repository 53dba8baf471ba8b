// The driver's own allocators, as AllocatorFactory functions.
#pragma once

#include <memory>
#include <span>

#include "replay/allocator.h"

namespace vram::bench {

std::unique_ptr<replay::Allocator> bare_driver(int device, std::span<const replay::Stream> streams);
std::unique_ptr<replay::Allocator> driver_pool(int device, std::span<const replay::Stream> streams);

}  // namespace vram::bench
