#pragma once

#include "backend/backend.h"
#include "backend/thrift.h"

namespace vram {

// The `malloc` backend: each segment is one driver allocation, which can be split but not shrunk.
class SegmentBackend : public Backend {
 public:
  SegmentBackend(const Ground& ground, uint64_t page);

  BackendKind kind() const override { return BackendKind::kMalloc; }
  Block* provide(const Need& need) override;
  Block* provide_solitary(const Need& need, uint64_t alignment, bool is_stable) override;
  void release_solitary(Block* block) override;
  uint64_t release(uint64_t bytes) override;
  void tidy(bool thoroughly) override;
  void enable_peer(Context& peer) override;
  Shareable share(const Block* block) override;
  void abandon() override {}

 protected:
  struct Unwanted {
    CUdeviceptr memory;
    uint64_t size;
    bool is_solitary;
  };

  // Gives back memory that never reached the heap, or keeps it for tidy if the driver refuses.
  void discard(const Unwanted& unwanted);
  // Memory that any stream may use at once, or 0 if the device is full.
  virtual CUdeviceptr acquire(uint64_t bytes, bool is_solitary);
  virtual void give_back(CUdeviceptr memory, bool is_solitary);
  uint64_t releasable_bytes() override;

  // Trades idle segments for `growth` new bytes, if the cache has run far enough ahead of demand.
  void recycle_for(const Need& need, uint64_t growth);
  // Null if there is no room, even once all that is idle has been given back.
  Block* add_segment_by_all_means(const Need& need, uint64_t size, uint64_t alignment,
                                  const Room& room);

 private:
  Block* add_segment(const Need& need, uint64_t size, uint64_t alignment, bool is_solitary);
  std::vector<Block*> releasable_segments() const;
  std::vector<Block*> claim_segments_to_release(uint64_t bytes);

  Thrift thrift_;
  std::vector<Unwanted> unwanted_;
};

}  // namespace vram
