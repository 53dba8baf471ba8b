// Until src/explain defines these.
#include "explain/observe.h"

namespace vram::explain {
[[gnu::weak]] void note_allocation(uint64_t, uint64_t, int, CUstream) noexcept {}
[[gnu::weak]] void note_free(uint64_t, CUstream) noexcept {}
[[gnu::weak]] void note_free_failed(uint64_t) noexcept {}
[[gnu::weak]] void note_use(uint64_t, CUstream) noexcept {}
[[gnu::weak]] void reset_peaks(int) {}
[[gnu::weak]] void prepare_for(const Options&) {}
[[gnu::weak]] std::string explain_shortage(const Shortage&) { return "out of memory"; }
}  // namespace vram::explain

[[gnu::weak]] vram_status vram_describe(const char**, vram_format) {
  return VRAM_ERROR_UNSUPPORTED;
}
