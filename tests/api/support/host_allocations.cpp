#include "api/support/host_allocations.h"

#include <cstddef>

namespace {
thread_local uint64_t allocations = 0;
}

uint64_t vram::test::host_allocations() { return allocations; }

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): others chose the names
#pragma GCC visibility push(default)
extern "C" {
#ifdef VRAMALLOC_SANITIZED

// Sanitizers bring their own malloc, which calls this.
void __sanitizer_malloc_hook(const volatile void* /*ptr*/, size_t /*bytes*/) { ++allocations; }

#else

void* __libc_malloc(size_t bytes);
void* __libc_calloc(size_t count, size_t bytes);
void* __libc_realloc(void* ptr, size_t bytes);
void* __libc_memalign(size_t alignment, size_t bytes);

void* malloc(size_t bytes) {
  ++allocations;
  return __libc_malloc(bytes);
}

void* calloc(size_t count, size_t bytes) {
  ++allocations;
  return __libc_calloc(count, bytes);
}

void* realloc(void* ptr, size_t bytes) {
  ++allocations;
  return __libc_realloc(ptr, bytes);
}

void* aligned_alloc(size_t alignment, size_t bytes) {
  ++allocations;
  return __libc_memalign(alignment, bytes);
}

#endif
}
#pragma GCC visibility pop
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
