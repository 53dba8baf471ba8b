// Our dlsym. It may run before any constructor, and before a sanitizer is ready for the libc calls
// that it intercepts, so names that are not the driver's meet no such call.

#include "preload/dlsym.h"

#include <dlfcn.h>

#include <atomic>

#include "preload/hooks.h"
#include "preload/tally.h"

// RTLD_NEXT and RTLD_DEFAULT are relative to dlsym's return address. So this asks where to go and
// jumps there, which no compiler promises to do.
#if defined(__x86_64__)
#define VRAM_FIRST_GLIBC "GLIBC_2.2.5"
#define VRAM_JUMP_AS_ROUTED      \
  "endbr64\n"                    \
  "push %rdi\n"                  \
  ".cfi_adjust_cfa_offset 8\n"   \
  "push %rsi\n"                  \
  "push %rsi\n"                  \
  ".cfi_adjust_cfa_offset 16\n"  \
  "call vramalloc_route_dlsym\n" \
  "pop %rsi\n"                   \
  "pop %rsi\n"                   \
  "pop %rdi\n"                   \
  ".cfi_adjust_cfa_offset -24\n" \
  "jmp *%rax\n"
#elif defined(__aarch64__)
#define VRAM_FIRST_GLIBC "GLIBC_2.17"
#define VRAM_JUMP_AS_ROUTED      \
  "hint #34\n"                   \
  "stp x29, x30, [sp, #-32]!\n"  \
  ".cfi_adjust_cfa_offset 32\n"  \
  ".cfi_rel_offset x30, 8\n"     \
  "stp x0, x1, [sp, #16]\n"      \
  "bl vramalloc_route_dlsym\n"   \
  "mov x16, x0\n"                \
  "ldp x0, x1, [sp, #16]\n"      \
  "ldp x29, x30, [sp], #32\n"    \
  ".cfi_adjust_cfa_offset -32\n" \
  ".cfi_restore x30\n"           \
  "br x16\n"
#else
#error "The preload library supports x86-64 and AArch64"
#endif

asm(".pushsection .text\n"
    ".balign 16\n"
    ".globl dlsym\n"
    ".type dlsym, %function\n"
    "dlsym:\n"
    ".cfi_startproc\n" VRAM_JUMP_AS_ROUTED
    ".cfi_endproc\n"
    ".size dlsym, . - dlsym\n"
    ".popsection\n");

namespace vram::preload {
namespace {

using Dlsym = void* (*)(void*, const char*);

// That of a later preloaded library, such as a quota's, or else glibc's.
Dlsym next_dlsym() {
  static constinit std::atomic<Dlsym> known{nullptr};
  Dlsym next = known.load(std::memory_order_acquire);
  if (next != nullptr) return next;
  auto glibcs = reinterpret_cast<Dlsym>(dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34"));
  if (glibcs == nullptr)
    glibcs = reinterpret_cast<Dlsym>(dlvsym(RTLD_NEXT, "dlsym", VRAM_FIRST_GLIBC));
  return known = reinterpret_cast<Dlsym>(glibcs(RTLD_NEXT, "dlsym"));
}

// The look-up that the caller asked for comes last, so that dlerror speaks of it.
void* look_up_hooked(void* handle, const char* symbol) {
  void* const hook = hook_for_symbol(symbol);
  void* const drivers = driver_symbol(symbol);
  if (drivers != nullptr) note_sighting(kSawDriver);
  void* const found = unhooked_symbol(handle, symbol);
  // Our exports must not make it seem that there is a driver, or a newer one.
  if (found == hook && drivers == nullptr) return unhooked_symbol(RTLD_NEXT, symbol);
  return found != nullptr && found == drivers ? hook : found;
}

}  // namespace

void* unhooked_symbol(void* handle, const char* symbol) {
  void* volatile found = next_dlsym()(handle, symbol);  // not a tail call: RTLD_NEXT means after us
  return found;
}

// The handle is never closed, so that the driver cannot be unloaded from under the hooks.
void* driver_symbol(const char* symbol) {
  static constinit std::atomic<void*> driver{nullptr};
  if (driver == nullptr) driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  return driver != nullptr ? unhooked_symbol(driver, symbol) : nullptr;
}

extern "C" {

// Whoever asks for RTLD_NEXT either comes before us and finds our export, or comes after us and
// must not be sent back.
[[gnu::used]] Dlsym vramalloc_route_dlsym(void* handle, const char* symbol) {
  const bool may_be_hooked = handle != RTLD_NEXT && symbol != nullptr && symbol[0] == 'c' &&
                             symbol[1] == 'u' && symbol[2] >= 'A' && symbol[2] <= 'Z';
  return may_be_hooked && hook_for_symbol(symbol) != nullptr ? look_up_hooked : next_dlsym();
}

[[gnu::visibility("default")]] void* vramalloc_preload_unhooked_dlsym(void* handle,
                                                                      const char* symbol) {
  return unhooked_symbol(handle, symbol);
}

// AddressSanitizer's shared runtime otherwise refuses to start behind any preloaded library, for
// fear that it replaces malloc. This one does not.
// NOLINTNEXTLINE(readability-identifier-naming)
[[gnu::visibility("default")]] const char* __asan_default_options() {
  return "verify_asan_link_order=0";
}

}  // extern "C"

}  // namespace vram::preload
