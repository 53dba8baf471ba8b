// The random program's steps on streams that are not capturing.

#include "api/model/random_program.h"
#include "api/support/faults.h"
#include "api/support/pausing.h"

namespace vram::test {

size_t RandomProgram::choose_size() {
  switch (choices_.below(8)) {
    case 0:
      return 1 + choices_.below(4 * kKiB);
    case 1:
      return (1 + choices_.below(256)) * 4 * kKiB;
    case 2:  // Around the boundaries between small and large blocks, and between pages.
      return (1 + choices_.below(4)) * kMiB + choices_.below(3) - 1;
    case 3:
    case 4:
      return (1 + choices_.below(4)) * kPage;
    case 5:
    case 6:
      return kMiB + choices_.below(256) * 24'001;
    default:
      return (1 + choices_.below(64)) * (settings_.capacity / 128);
  }
}

std::optional<Block> RandomProgram::try_request(const vram_request& request,
                                                const Stream& first_user) {
  const uint64_t reserved = sim_counts(request.device).physical_bytes;
  std::optional<Tagged> scope;
  if (const char* tag = choose_tag()) scope.emplace(tag);
  const std::optional<Block> block = try_allocate(request, first_user);
  if (!block) {
    ++tally_.refusals;
    require_refusal_was_needed(request);
    return block;
  }
  ++tally_.allocations;
  shadow_.add(*block, request);
  if (limit_ != 0 && reserved_is_physical()) {
    require(sim_counts(request.device).physical_bytes <= std::max(limit_, reserved),
            "the allocator does not grow past its limit");
  }
  return block;
}

void RandomProgram::allocate_block() {
  const int device = choose_device();
  const size_t lane = choose_lane(device);
  vram_request request = request_for(choose_size(), lanes_[lane]);
  switch (choices_.below(16)) {
    case 1:
    case 2:
      request = request_for(request.bytes, {.device = device}, VRAM_ALLOC_UNORDERED);
      break;
    case 3:
      request.flags = VRAM_ALLOC_STABLE;
      break;
    case 4:
      request.alignment = size_t{1} << choices_.below(24);
      break;
    case 5:
    case 6:
      request.pool = pools_.at(device);
      break;
    default:
      break;
  }
  if (const std::optional<Block> block = try_request(request, lanes_[lane])) {
    held_.push_back({.block = *block, .device = device, .home = lane});
  } else if (!held_.empty()) {
    free_block();
  }
}

// One whose bytes are known, and whose home stream can be given work.
std::optional<size_t> RandomProgram::choose_usable_block() {
  if (held_.empty()) return std::nullopt;
  const size_t index = choices_.below(held_.size());
  if (held_[index].only_for_a_graph || is_captured(held_[index].home)) return std::nullopt;
  return index;
}

void RandomProgram::free_block() {
  if (held_.empty()) return;
  const size_t index = choices_.below(held_.size());
  if (!is_captured(held_[index].home)) free_held(index);
}

void RandomProgram::free_held(size_t index) {
  const Held held = held_[index];
  held_[index] = held_.back();
  held_.pop_back();
  shadow_.remove(held.block);
  const Stream& home = lanes_[held.home];
  const Stream& other = lanes_[choose_lane(held.device)];
  if (!held.only_for_a_graph) verify(held.block, home);
  // Work queued long after its use was recorded.
  for (size_t lane = 0; lane < lanes_.size(); ++lane) {
    if ((held.users >> lane & 1U) != 0 && !is_captured(lane)) verify(held.block, lanes_[lane]);
  }
  switch (choices_.below(8)) {
    case 1:
      release_unordered(held.block);
      break;
    case 2:
      order(home, other);
      release_unread(held.block, other);
      break;
    case 3:
      record_use(held.block, home);
      release_unread(held.block, other);
      break;
    default:
      release_unread(held.block, home);
  }
  if (settings_.alone && choices_.one_in(16)) {
    require(vram_free(held.block.ptr, home.raw) == VRAM_ERROR_INVALID_POINTER,
            "a second free is refused");
  }
}

void RandomProgram::share_block() {
  const std::optional<size_t> index = choose_usable_block();
  if (!index) return;
  Held& held = held_[*index];
  const size_t lane = choose_lane(held.device);
  order(lanes_[held.home], lanes_[lane]);
  record_use(held.block, lanes_[lane]);
  held.users |= 1U << lane;
  held.was_shared = true;
  verify(held.block, lanes_[lane]);
}

void RandomProgram::copy_block() {
  const std::optional<size_t> index = choose_usable_block();
  if (!index || held_[*index].block.bytes > 3 * kMiB) return;
  const Held source = held_[*index];
  const int device = choose_device();
  const size_t lane = choose_lane(device);
  const Stream& stream = lanes_[lane];
  std::optional<Block> copy = try_request(request_for(source.block.bytes, stream), stream);
  if (!copy) return;
  order(lanes_[source.home], stream);
  ok(despite_faults(
      [&] { return vram_copy(copy->ptr, source.block.ptr, copy->bytes, stream.raw); }));
  order(stream, lanes_[source.home]);
  copy->stamp = source.block.stamp;
  held_.push_back({.block = *copy, .device = device, .home = lane});
}

}  // namespace vram::test
