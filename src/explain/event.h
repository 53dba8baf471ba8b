// What the history and the recording are made of.
#pragma once

#include <cstdint>

#include "allocator/tags.h"
#include "explain/call_stack.h"

namespace vram::explain {

// A stream's number is its handle, but for the default ones.
inline constexpr uint64_t kNoStream = UINT64_MAX;

enum class EventKind : uint8_t { kAlloc, kFree, kUse, kSync, kFailure };

struct Event {
  EventKind kind = EventKind::kAlloc;
  int device = 0;
  uint64_t address = 0;
  uint64_t bytes = 0;
  uint64_t stream = kNoStream;
  const Tag* tag = nullptr;
  const CallStack* stack = nullptr;  // of the request, in a free too
  uint64_t time_us = 0;              // since 1970, and never going back
  uint64_t requested_after = 0;      // on the device
  uint64_t reserved_after = 0;
  uint64_t device_free = 0;  // at a failure: what more could have been reserved
};

}  // namespace vram::explain
