// Stream captures and private pools. Unless it says otherwise, a function here is called with no
// lock held.
#pragma once

#include <memory>

#include "allocator/ladder.h"
#include "allocator/route.h"

namespace vram {

PrivatePool* create_private_pool(int device);
void release_private_pool(PrivatePool* pool);
// Throws unless `pool`, which may be null, is in this main cache or one beside it.
std::shared_ptr<PrivatePool> pool_for(Cache& main, PrivatePool* pool);

void announce_capture(int device, CUstream stream, PrivatePool* pool);
void end_announced_capture(int device, CUstream stream);

// Whether the route's stream is announced, and has finished the work that it had by then.
bool has_passed_announcement(const Route& route);

// The stream has been seen outside any capture.
void note_capture_over(Cache& cache, const StreamHandle& handle);

// Lets go of what graphs that are gone were keeping. The device's mutex may be held.
void drop_dead_graphs(Cache& cache);

// A capturing stream's place in its capture. While it lives, no other thread changes the captures.
class CaptureSeat {
 public:
  // A capture that is new to us gets its announced pool, else `pool`, else one of its own.
  explicit CaptureSeat(const Route& route, std::shared_ptr<PrivatePool> pool = nullptr);

  const std::shared_ptr<Capture>& capture() const { return capture_; }
  Lane& lane() const { return *lane_; }

  // Orders the stream after the lane's earlier frees.
  void follow_frees() const;
  // Orders the lane's later reuse after the stream's work so far.
  void note_free() const;

 private:
  const Route& route_;
  std::lock_guard<std::mutex> guard_;
  std::shared_ptr<Capture> capture_;
  Lane* lane_ = nullptr;
  bool is_kept_stream_ = false;  // its handle cannot pass to another stream
};

}  // namespace vram
