// The allocator's state for one context, and for the device that it is on.
//
// Locks, in the order they are taken:
//   uses_mutex()      shared while a free goes through the streams of its recorded uses
//   Device::mutex     one miss or trim at a time; held across driver calls, never across host waits
//   Captures::mutex   held across the driver calls of an allocation or a free in a capture
//   Cache::handles    shared while we mark a stream that this call did not bring
//   Cache::lock       everything else. Never held across a driver call; all that warm calls take
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <string>
#include <vector>

#include "allocator/capture_state.h"
#include "allocator/notes.h"
#include "allocator/stream_table.h"
#include "backend/backend.h"

namespace vram {

struct Device {
  Device(int number, uint64_t total_bytes) : ordinal(number), budget(total_bytes) {}

  const int ordinal;
  Budget budget;
  std::mutex mutex;
  std::atomic<Cache*> recent{nullptr};  // where warm calls look first
};

// Never deleted, since other threads look through all caches for a block's owner. When its context
// dies it is emptied, and serves the device's next one.
struct Cache {
  explicit Cache(Device& owner) : device(owner) {}

  alignas(64) SpinLock lock;
  Heap heap;
  StreamTable streams;

  Device& device;
  std::atomic<Cache*> next{nullptr};

  // Changing these takes both the device's mutex and the lock. They are null while it is vacant.
  std::shared_ptr<Context> context;
  std::unique_ptr<Backend> backend;
  std::shared_ptr<Stream> whole_context;
  std::string backend_reason;
  std::vector<int> peers;  // the devices that have been given access

  NoteTable notes;
  std::vector<Hold> holds;  // oldest first
  Captures captures;
  Counters counters;
  bool has_unordered_frees = false;
  std::shared_mutex handles;

  // Adds to one of the counters, for the device and for `stream` if there is one.
  void count(uint64_t Counters::*counter, Stream* stream, uint64_t amount = 1) {
    const SpinGuard guard(lock);
    counters.*counter += amount;
    if (stream != nullptr) stream->counters.*counter += amount;
  }
};

}  // namespace vram
