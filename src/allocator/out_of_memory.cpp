#include "allocator/out_of_memory.h"

#include "allocator/reclaim.h"
#include "base/error.h"
#include "base/log.h"
#include "base/settings.h"

namespace vram {
namespace {

struct Situation {
  uint64_t bytes;
  Usage usage;
  Room room;
  uint64_t total;
  uint64_t limit;
  uint64_t outside;  // held by other processes, libraries and contexts
  bool is_capturing;
  BackendKind backend;
};

std::string cause_of(const Situation& s, const Options& options) {
  const uint64_t live = s.usage.allocated.current;
  if (s.bytes > s.total) return "The request is larger than the device";
  if (live + s.bytes > s.total) return "Live blocks fill the device: free some, or ask for less";
  if (live + s.bytes > s.room.ceiling) {
    if (s.room.allowed >= s.room.device_free) {
      return formatted("Other processes, libraries and contexts hold {}", readable_size(s.outside));
    }
    if (options.limit.is_set() && live + s.bytes > s.limit) {
      return formatted("The limit option allows only {}", readable_size(s.limit));
    }
    return formatted("The headroom option keeps {} free",
                     readable_size(options.headroom.of(s.total)));
  }
  if (live + s.usage.pooled.current + s.bytes > s.room.ceiling) {
    return "Graphs and private pools keep the rest: destroy or release some";
  }
  if (s.usage.in_use() + s.bytes > s.room.ceiling) {
    return "Freed blocks still await a graph, an importer or the end of a capture; vram_trim lets "
           "go of all that it can";
  }
  if (s.is_capturing && s.usage.touched + s.bytes <= s.room.ceiling) {
    return "Cached memory cannot be given back during a capture: call vram_trim before it";
  }
  if (s.usage.touched + s.bytes <= s.room.ceiling) {
    return "The driver refused the rest, which is less than its own overhead or one page";
  }
  return s.backend == BackendKind::kVmm
             ? "Live blocks pin the idle memory around them: a smaller max_handle pins less"
             : "The idle memory is fragmented, in segments that live blocks pin: backend:vmm can "
               "move it together";
}

}  // namespace

void fail_out_of_memory(const Route& route, uint64_t bytes) {
  Cache& cache = route.cache;
  const Budget& budget = cache.device.budget;
  const std::shared_ptr<const Options> options = current_options();
  cache.count(&Counters::failures, route.stream.get());
  const WorkScope scope(cache.context->handle());
  Room room = budget.room(*options);
  std::unique_lock guard(cache.lock);
  const uint64_t reserved = cache.heap.usage().reserved.current;
  room.ceiling = reserved + room.available;
  const Situation s{bytes,
                    cache.heap.usage(),
                    room,
                    budget.total(),
                    budget.limit(*options),
                    saturating_sub(budget.total(), room.device_free + reserved),
                    releasing_now(cache, &route) == Releasing::kNever,
                    cache.backend->kind()};
  guard.unlock();
  const std::string message = formatted(
      "out of memory: {} ({} bytes) on device {}. {}. Of {}: {} allocated, {} pending, {} pooled, "
      "{} cached ({} of it pinned), {} outside the allocator, {} free",
      readable_size(bytes), bytes, cache.device.ordinal, cause_of(s, *options),
      readable_size(s.total), readable_size(s.usage.allocated.current),
      readable_size(s.usage.pending.current), readable_size(s.usage.pooled.current),
      readable_size(s.usage.cached()), readable_size(s.usage.pinned()), readable_size(s.outside),
      readable_size(room.device_free));
  log(LogLevel::kError, "{}", message);
  throw Error(VRAM_ERROR_OUT_OF_MEMORY, message);
}

void fail_impossible_size(const Device& device, uint64_t bytes) {
  fail(VRAM_ERROR_OUT_OF_MEMORY,
       "out of memory: a size of {} bytes is larger than any device (device {} has {}). Has it "
       "overflowed, or was it negative?",
       bytes, device.ordinal, readable_size(device.budget.total()));
}

}  // namespace vram
