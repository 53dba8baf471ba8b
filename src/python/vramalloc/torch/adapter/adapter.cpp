// The entry points that vramalloc.torch calls.

#include "allocator.h"

#define VRAM_EXPORT extern "C" __attribute__((visibility("default")))

namespace {

// Never destroyed: tensors die until the very end of the process.
vram::pytorch::Blocks* blocks = nullptr;

void free_block(void* ptr) { blocks->free(ptr); }

}  // namespace

// Call it once, while PyTorch has its own allocator. Returns 0 if that has already started.
VRAM_EXPORT int vram_torch_install() {
  namespace caching = vram::pytorch::caching;
  if (caching::get()->initialized()) return 0;
  blocks = new vram::pytorch::Blocks(*caching::get());
  auto* allocator = new vram::pytorch::Allocator(*blocks, free_block);
  caching::allocator = allocator;
  // Where torch.accelerator looks. A lower priority than the present one's would be ignored.
  c10::SetAllocator(c10::kCUDA, allocator, UINT8_MAX);
  return 1;
}

VRAM_EXPORT void* vram_torch_stable_alloc(size_t bytes, int device, cudaStream_t /*stream*/) {
  return blocks->stable.allocate(bytes, device);
}

VRAM_EXPORT void vram_torch_stable_free(void* ptr, size_t /*bytes*/, int /*device*/,
                                        cudaStream_t /*stream*/) {
  blocks->stable.free(ptr);
}
