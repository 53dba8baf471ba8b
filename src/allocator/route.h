// A stream as one call finds it.
#pragma once

#include <memory>
#include <optional>

#include "allocator/cache.h"

namespace vram {

// The three ways in which a call names its stream.
struct StreamName {
  CUstream handle = nullptr;
  Stream* registered = nullptr;
  bool is_none = false;
  bool is_brought = true;  // by this call, so that no other thread begins a capture on it meanwhile

  bool is_finished = false;  // of a free with no stream: the caller has waited for all work

  static StreamName raw(CUstream stream) { return {.handle = stream}; }
  static StreamName of(Stream* stream) { return {stream->handle.value, stream}; }
  static StreamName recorded(CUstream stream) { return {.handle = stream, .is_brought = false}; }
  static StreamName none() { return {.is_none = true}; }
  static StreamName finished() { return {.is_none = true, .is_finished = true}; }
};

enum class StreamMode : uint8_t {
  kOrdered,    // we may queue events and waits on it
  kUnordered,  // the call named no stream
  kBlocked,    // not capturing, but an event on it might ruin a capture
  kCapturing,
  kRuined,  // in a capture that has been invalidated
};

// The context that a named stream is in, for memory on `device`. With `usual`, a default stream or
// no stream means that context, unless the thread has another one on the same device current.
std::shared_ptr<Context> context_of(const StreamName& name, int device,
                                    const std::shared_ptr<Context>& usual = nullptr);

// The main cache of a named stream's context. Throws if that is not on `device`.
Cache& cache_of(const StreamName& name, int device);

// Keeps the stream's context current while it lives. No lock may be held when it is made.
class Route {
 public:
  Route(Cache& owner, const StreamName& name, std::shared_ptr<Context> stream_context);

  bool is_in_capture() const {
    return mode == StreamMode::kCapturing || mode == StreamMode::kRuined;
  }
  // Whether `stream` is surely the one that the handle means. The cache's lock must be held.
  bool knows_stream() const {
    return stream != nullptr && (mode == StreamMode::kOrdered || stream->registrations != 0 ||
                                 stream->announcements != 0 || handle.is_legacy());
  }
  // The pool whose idle blocks the call may take though their work has not finished.
  Pool& own_pool() const {
    return mode == StreamMode::kOrdered ? stream->pool : cache.heap.clean();
  }
  // The pool that its blocks are booked to.
  Pool& account() const {
    return stream != nullptr && mode != StreamMode::kUnordered ? stream->pool : cache.heap.clean();
  }

  Cache& cache;
  std::shared_ptr<Context> context;
  StreamHandle handle;
  StreamMode mode = StreamMode::kOrdered;
  // A capturing stream cannot be asked who it is. Then this is the last one seen with its handle,
  // if there is one, which may be a stream that has since been destroyed.
  std::shared_ptr<Stream> stream;

 private:
  ContextScope scope_;
};

// What the driver says of a stream now. Its context must be current.
StreamMode mode_of(CUstream stream);

}  // namespace vram
