#include "backend/budget.h"

#include <algorithm>

#include "driver/driver.h"

namespace vram {

uint64_t Budget::limit(const Options& options) const {
  if (is_of_host()) return options.spill;
  const uint64_t beside_headroom = saturating_sub(total_, options.headroom.of(total_));
  return std::min({beside_headroom, own_limit_.load(),
                   options.limit.is_set() ? options.limit.of(total_) : total_});
}

Room Budget::room(const Options& options) const {
  if (is_of_host()) {
    const uint64_t left = saturating_sub(limit(options), reserved_);
    return {left, left, reserved_ + left, left};
  }
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  cu.mem_get_info(&free_bytes, &total_bytes);
  Room room{.allowed = saturating_sub(limit(options), reserved_), .device_free = free_bytes};
  if (options.headroom.is_set()) {
    room.allowed = std::min(room.allowed, saturating_sub(free_bytes, options.headroom.of(total_)));
  }
  room.available = std::min(room.allowed, room.device_free);
  room.ceiling = reserved_ + room.available;
  return room;
}

}  // namespace vram
