// The random program's tags and pauses.

#include "api/model/random_program.h"
#include "api/support/faults.h"
#include "api/support/pausing.h"

namespace vram::test {

const char* RandomProgram::choose_tag() {
  static constexpr std::array<const char*, 4> kTags = {nullptr, nullptr, "weights", "cache"};
  const char* tag = settings_.pauses ? choices_.among(kTags) : nullptr;
  if (tag != nullptr) ok(vram_tag_make_pausable(tag));
  return tag;
}

void RandomProgram::pause_and_resume() {
  if (capture_ || option("backend") != "vmm" || option("cache") == "off") return;
  const char* tag = choose_tag();
  // A capture whose end the allocator has not seen may refuse the pause, but not lose anything.
  const vram_status status = despite_faults([&] { return try_to_pause(tag); });
  if (status != VRAM_ERROR_CAPTURE) ok(status);
  check();

  // Blocks are freed and made meanwhile, but no old one is touched.
  if (!held_.empty() && status == VRAM_OK) {
    std::swap(choices_.among(held_), held_.back());
    shadow_.remove(held_.back().block);
    release_unread(held_.back().block, lanes_[held_.back().home]);
    held_.pop_back();
  }
  const Stream& stream = lanes_[choose_lane(choose_device())];
  if (const std::optional<Block> block = try_request(request_for(choose_size(), stream), stream)) {
    shadow_.remove(*block);
    release(*block, stream);
  }

  const auto resume = [] { return try_to_resume(nullptr); };
  if (despite_faults(resume) == VRAM_OK) return;
  limit_ = 0;
  configure("limit:0");
  for (int device = 0; device < settings_.devices; ++device) {
    vramsim_set_outside_bytes(device, outside_bytes_.at(device) = 0);
  }
  ok(despite_faults(resume));
}

}  // namespace vram::test
