// What the allocator knows of one stream.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "driver/context.h"
#include "heap/pool.h"

namespace vram {

struct Cache;

struct Counters {
  uint64_t misses = 0;
  uint64_t failures = 0;
  uint64_t driver_calls = 0;
  uint64_t host_waits = 0;
  uint64_t stream_waits = 0;
  uint64_t pages_moved = 0;
};

// A handle as one thread means it. Default streams differ by context, and the per-thread one by
// thread too.
struct StreamHandle {
  CUstream value = nullptr;
  uint64_t thread = 0;

  // As the calling thread means `stream`.
  static StreamHandle of(CUstream stream) {
    if (stream == CU_STREAM_PER_THREAD) return {stream, this_thread()};
    return {stream == nullptr ? CU_STREAM_LEGACY : stream};
  }
  bool is_legacy() const { return value == CU_STREAM_LEGACY; }
  bool is_default() const { return is_legacy() || value == CU_STREAM_PER_THREAD; }
  bool operator==(const StreamHandle&) const = default;

  // Unlike a thread id, never repeated.
  static uint64_t this_thread();
};

// Handles come back after a stream is destroyed; this never does.
struct StreamKey {
  uint64_t id = 0;
  uint64_t thread = 0;

  auto operator<=>(const StreamKey&) const = default;
};

// An event on a stream. Recording it again only moves it later, so once it has happened, all work
// queued before the frees up to the stamp it covers has finished.
struct Marker {
  std::unique_ptr<Event> event;
  uint64_t covers = 0;
  bool is_recording = false;
};

// The cache's lock guards everything that changes.
struct Stream : std::enable_shared_from_this<Stream> {
  Cache* cache = nullptr;
  bool takes_warm_calls = false;
  Pool pool;

  StreamKey key;
  StreamHandle handle;  // may be dead, unless the stream is registered or the legacy one
  std::shared_ptr<Context> context;

  bool is_guest = false;          // of another context than the cache's memory
  bool is_whole_context = false;  // stands for all of them, for frees that name no stream
  bool was_capturing = false;     // when its handle was last seen
  bool is_gone = false;           // its context died while it was registered
  bool is_kept_cold = false;      // its cache is paused, or a side cache
  // Its markers cover all streams, where no capture forbids it. It is never unset, and needs no
  // lock.
  std::atomic<bool> marks_context{false};
  int announcements = 0;
  int registrations = 0;
  std::shared_ptr<Stream> self;  // while registered

  std::vector<Marker> markers;
  size_t newest_marker = 0;
  uint64_t covered = 0;         // the highest stamp that some marker covers
  uint64_t covered_widely = 0;  // the same, of the markers of the whole context

  Counters counters;
  uint64_t peak_pinned = 0;

  void update_warmth() {
    takes_warm_calls =
        !is_guest && !was_capturing && !is_gone && !is_kept_cold && announcements == 0;
  }

  // A context-wide marker at each free would be slow, and one of the stream alone would not do.
  bool marks_lazily() const { return marks_context && registrations != 0; }

  // The newest marker, or the next that no other thread is recording; or the count if all are.
  size_t claim_marker() {
    size_t index = newest_marker;
    for (size_t tries = 0; markers[index].is_recording; index = (index + 1) % markers.size()) {
      if (++tries == markers.size()) return tries;
    }
    markers[index].is_recording = true;
    return index;
  }

  // Gives the frees up to `stamp` the marker that has just been recorded.
  void cover(size_t marker, uint64_t stamp) {
    markers[marker].is_recording = false;
    markers[marker].covers = std::max(markers[marker].covers, stamp);
    covered = std::max(covered, stamp);
  }

  // The earliest marker that covers `stamp`, or null.
  const Marker* marker_for(uint64_t stamp) const;
};

// The point on a stream that a block must wait for.
struct Wait {
  std::shared_ptr<Stream> stream;
  uint64_t stamp = 0;

  bool is_over() const { return stamp <= stream->pool.finished; }
  bool has_marker() const { return stamp <= stream->covered; }
};

}  // namespace vram
