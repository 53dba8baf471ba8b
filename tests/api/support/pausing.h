// Tags, pausing and resuming, as a program would use them.
#pragma once

#include "api/support/gpu.h"

namespace vram::test {

class Tagged {
 public:
  explicit Tagged(const char* tag) { ok(vram_tag_push(tag)); }
  ~Tagged() { vram_tag_pop(); }
  Tagged(const Tagged&) = delete;
  Tagged& operator=(const Tagged&) = delete;
};

template <typename Act>
auto under_tag(const char* tag, Act act) {
  const Tagged scope(tag);
  return act();
}

inline vram_status try_to_pause(const char* tag, vram_keep keep = VRAM_KEEP_IN_HOST_MEMORY,
                                const char* directory = nullptr, vram_pause_result* out = nullptr) {
  const vram_pause_request request{sizeof(request), tag, directory, VRAM_ALL_DEVICES, keep};
  return vram_pause(out, &request);
}

inline vram_pause_result pause_tag(const char* tag, vram_keep keep = VRAM_KEEP_IN_HOST_MEMORY,
                                   const char* directory = nullptr, Where where = Where()) {
  vram_pause_result result{.size = sizeof(result)};
  ok(try_to_pause(tag, keep, directory, &result), where);
  return result;
}

inline vram_status try_to_resume(const char* tag) {
  const vram_status status = vram_resume(VRAM_ALL_DEVICES, tag);
  if (status == VRAM_OK) vramsim_accept_new_pages();
  return status;
}

inline void resume_tag(const char* tag, Where where = Where()) { ok(try_to_resume(tag), where); }

}  // namespace vram::test
