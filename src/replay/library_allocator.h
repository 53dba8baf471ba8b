// libvramalloc, through its C API.
#pragma once

#include <cstdint>
#include <string>

#include "replay/allocator.h"
#include "vramalloc/vramalloc.h"

namespace vram::replay {

enum class StreamNaming : uint8_t {
  kRegistered,  // vram_alloc_on, vram_free_on
  kRaw          // vram_alloc, vram_free
};

// `settings` go to vram_configure when the allocator is made.
AllocatorFactory library_allocator(StreamNaming naming, std::string settings = {});

// Throws vram_last_error() as the exception of errors.h that fits, or else std::runtime_error.
[[noreturn]] void throw_library_error(vram_status status);

inline void check(vram_status status) {
  if (status != VRAM_OK) [[unlikely]] {
    throw_library_error(status);
  }
}

}  // namespace vram::replay
