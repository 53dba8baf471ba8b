#include "allocator/stream_table.h"

#include <algorithm>
#include <atomic>

namespace vram {
namespace {

bool is_unused(const std::shared_ptr<Stream>& stream) {
  const Pool& pool = stream->pool;
  const auto is_recording = [](const Marker& marker) { return marker.is_recording; };
  return stream.use_count() == 1 && !stream->is_whole_context && pool.reserved() == 0 &&
         pool.stale_mappings == 0 &&
         std::none_of(stream->markers.begin(), stream->markers.end(), is_recording);
}

}  // namespace

uint64_t StreamHandle::this_thread() {
  static constinit std::atomic<uint64_t> threads{0};
  thread_local constinit uint64_t serial = 0;
  if (serial == 0) serial = ++threads;
  return serial;
}

const Marker* Stream::marker_for(uint64_t stamp) const {
  const Marker* earliest = nullptr;
  for (const Marker& marker : markers) {
    if (marker.covers >= stamp && (earliest == nullptr || marker.covers < earliest->covers)) {
      earliest = &marker;
    }
  }
  return earliest;
}

std::shared_ptr<Stream> StreamTable::find(const StreamKey& key) {
  if (Stream* stream = find_recent(key)) return stream->shared_from_this();
  const auto found = by_key_.find(key);
  if (found == by_key_.end()) return nullptr;
  auto& pair = recent_[key.id % recent_.size()];
  pair = {found->second, pair[0]};
  return found->second->shared_from_this();
}

std::shared_ptr<Stream> StreamTable::find_by_handle(const StreamHandle& handle,
                                                    const Context& context) const {
  const auto found = std::find_if(streams_.rbegin(), streams_.rend(), [&](const auto& stream) {
    return stream->handle == handle && stream->context.get() == &context;
  });
  return found != streams_.rend() ? *found : nullptr;
}

std::shared_ptr<Stream> StreamTable::of_pool(const Pool& pool) const {
  return *std::find_if(streams_.begin(), streams_.end(),
                       [&](const auto& stream) { return &stream->pool == &pool; });
}

void StreamTable::add(const std::shared_ptr<Stream>& stream, Heap& heap) {
  streams_.reserve(std::bit_ceil(streams_.size() + 1));
  heap.add_pool(stream->pool);
  streams_.push_back(stream);
  if (!stream->is_whole_context) by_key_.emplace(stream->key, stream.get());
}

std::vector<std::shared_ptr<Stream>> StreamTable::remove_unused(Heap& heap) {
  std::vector<std::shared_ptr<Stream>> removed;
  removed.reserve(streams_.size());
  for (std::shared_ptr<Stream>& stream : streams_) {
    if (!is_unused(stream)) continue;
    by_key_.erase(stream->key);
    for (Stream*& recent : recent_[stream->key.id % recent_.size()]) {
      if (recent == stream.get()) recent = nullptr;
    }
    heap.remove_pool(stream->pool);
    removed_allocations_ += stream->pool.allocations;
    removed.push_back(std::move(stream));
  }
  std::erase(streams_, nullptr);
  crowded_size_ = std::max(kFewestWeeded, 2 * streams_.size());
  return removed;
}

uint64_t StreamTable::allocations() const {
  uint64_t sum = removed_allocations_;
  for (const auto& stream : streams_) sum += stream->pool.allocations;
  return sum;
}

}  // namespace vram
