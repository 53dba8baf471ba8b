// Takes a seat at each card that the process uses with share:on, and keeps its budget current.

#include "allocator/listeners.h"
#include "allocator/registry.h"
#include "base/error.h"
#include "base/log.h"
#include "base/settings.h"
#include "share/answerer.h"
#include "share/hand_over.h"

namespace vram::card {
namespace {

constinit std::array<std::atomic<Member*>, kMostDevices> members{};

void join(Device& device) {
  const std::shared_ptr<const Options> options = current_options();
  Member* member = members[device.ordinal];
  if (member == nullptr) {
    if (!options->share) return;
    auto fresh = std::make_unique<Member>(device, uuid_of(device.ordinal), *options);
    start_answering(*fresh);
    members[device.ordinal] = member = fresh.release();
  }
  // The option can change while no context is alive.
  member->apply(*options);
  device.budget.share_with(member);
  if (!options->share) return;
  log(LogLevel::kInfo, "device {}: shared with {} other processes", device.ordinal,
      member->peers().size());
  // With our mutex held we cannot give, but nobody asks a process that holds nothing.
  if (device.budget.reserved() == 0) clear_guarantees(*member);
}

void follow_limits(Member& member) {
  Device& device = member.device();
  std::shared_ptr<Context> context;
  {
    const std::lock_guard guard(device.mutex);
    if (!member.apply(*current_options())) return;
    for_each_open_cache(device, [&](Cache& cache) { context = cache.context; });
  }
  if (!context) return;
  const WorkScope scope(context->handle());
  clear_guarantees(member);
}

[[gnu::constructor]] void listen_to_allocator() {
  listeners.on_device_used = join;
  listeners.on_limits_changed = [] {
    for (Member* member : members) {
      try {
        if (member == nullptr) continue;
        require_usable_process();
        follow_limits(*member);
      } catch (const Error& error) {
        // The options stand, and the next shortage asks again.
        log(LogLevel::kWarn, "cannot make room for the new guarantee: {}", error.what());
      }
    }
  };
  listeners.ask_other_processes = [](Device& device, uint64_t bytes, int round) {
    Member* member = members[device.ordinal];
    return member != nullptr && current_options()->share && ask_for_memory(*member, bytes, round);
  };
}

}  // namespace
}  // namespace vram::card
