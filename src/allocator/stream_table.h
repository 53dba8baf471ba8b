#pragma once

#include <array>
#include <map>
#include <memory>
#include <vector>

#include "allocator/stream.h"
#include "heap/heap.h"

namespace vram {

// The streams that a cache has seen. The cache's lock guards it.
class StreamTable {
 public:
  // Constant time, and finds only what `find` found lately.
  Stream* find_recent(const StreamKey& key) const {
    for (Stream* stream : recent_[key.id % recent_.size()]) {
      if (stream != nullptr && stream->key == key) return stream;
    }
    return nullptr;
  }
  std::shared_ptr<Stream> find(const StreamKey& key);

  // The stream that last had this handle, or null.
  std::shared_ptr<Stream> find_by_handle(const StreamHandle& handle, const Context& context) const;

  // The stream that owns a pool. Linear.
  std::shared_ptr<Stream> of_pool(const Pool& pool) const;

  void add(const std::shared_ptr<Stream>& stream, Heap& heap);

  // Raw streams are destroyed without a word, so the table is weeded whenever it has doubled.
  bool is_crowded() const { return streams_.size() >= crowded_size_; }
  // Removes the streams that hold nothing, for the caller to destroy once it has let go of the
  // lock.
  std::vector<std::shared_ptr<Stream>> remove_unused(Heap& heap);

  const std::vector<std::shared_ptr<Stream>>& all() const { return streams_; }
  // Of the streams that have been removed too.
  uint64_t allocations() const;

 private:
  static constexpr size_t kFewestWeeded = 64;

  std::array<std::array<Stream*, 2>, 256> recent_{};
  std::map<StreamKey, Stream*> by_key_;
  std::vector<std::shared_ptr<Stream>> streams_;  // oldest first
  size_t crowded_size_ = kFewestWeeded;
  uint64_t removed_allocations_ = 0;
};

}  // namespace vram
