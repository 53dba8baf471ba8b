// What the allocator knows of stream captures and private pools.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "allocator/stream.h"

namespace vram {

// Its idle blocks await no stream: only its own graphs may still touch them.
struct PrivatePool {
  Cache* cache = nullptr;
  Pool pool;
  int owners = 0;  // the program's handle, and announcements that name it
  int graphs = 0;
  bool is_dissolved = false;
  bool serves_eagerly = false;  // its owner orders requests outside captures against its graphs
  std::shared_ptr<PrivatePool> self;  // while the program has a handle

  // Outside a capture, a launch of one of its graphs could overwrite a block.
  bool serves_outside_captures() const { return graphs == 0 || serves_eagerly; }
};

// One stream's part in a capture. What it frees it can reuse at once, as any stream can.
struct Lane {
  StreamHandle handle;
  uint64_t number = 0;
  Pool pool;
  // Captured at each free and awaited before each reuse, for a raw handle may have passed to
  // another stream since.
  std::unique_ptr<Event> last_free;
};

struct Capture {
  uint64_t id = 0;
  std::shared_ptr<PrivatePool> home;
  // Set on a driver thread, once the graph, its clones and its executables are done with.
  std::shared_ptr<std::atomic<bool>> graph_is_gone;
  bool is_open = true;
  bool began_announced = false;
  bool was_reopened = false;  // we took it for ended, and its idle blocks lost their order
  std::vector<std::unique_ptr<Lane>> lanes;
};

struct Announcement {
  StreamHandle handle;
  std::shared_ptr<Stream> stream;     // null if it was capturing before we first saw it
  std::shared_ptr<PrivatePool> pool;  // or null
  uint64_t stamp = UINT64_MAX;        // of the stream's work until then, if it could be marked
};

// Changing any of it takes the cache's lock; changing a capture's lanes takes `mutex` first.
struct Captures {
  std::mutex mutex;
  std::vector<std::shared_ptr<Capture>> all;  // until their graphs are gone
  std::vector<std::shared_ptr<PrivatePool>> pools;
  std::vector<Announcement> announcements;
  // In a main cache, and counting its side caches' too. It needs no lock.
  std::atomic<int> open_count{0};
  uint64_t lanes_made = 0;

  // Whether a capture that the stream would be part of, or would ruin, may begin at any moment.
  bool is_announced_for(const StreamHandle& handle) const {
    return std::any_of(announcements.begin(), announcements.end(), [&](const Announcement& one) {
      return one.handle == handle || handle.is_legacy();
    });
  }
};

}  // namespace vram
