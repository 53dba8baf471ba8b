// What the allocator's books must say, worked out from the outside. Threads may share one.
#pragma once

#include <map>
#include <mutex>
#include <vector>

#include "api/support/blocks.h"

namespace vram::test {

class Shadow {
 public:
  explicit Shadow(int devices) : devices_(devices) {}

  // Checks the new block's alignment, its look-up, and that it overlaps no live block.
  void add(const Block& block, const vram_request& request);
  // Call it before the free, after which another thread may get the address.
  void remove(const Block& block);
  void reset_peaks();

  // What holds of the statistics at any moment.
  static void require_consistent(const vram_stats& figures);
  // What holds while no other thread is inside the allocator.
  void require_exact(int device, const vram_stats& figures) const;

  [[nodiscard]] size_t requested_bytes(int device) const;
  // The size of the pages that the device's live blocks touch.
  [[nodiscard]] size_t touched_bytes(int device) const;

 private:
  struct Totals {
    vram_gauge requested{};
    vram_gauge allocated{};
    uint64_t blocks = 0;
  };

  mutable std::mutex mutex_;
  std::map<CUdeviceptr, vram_block_info> live_;
  std::vector<Totals> devices_;
};

}  // namespace vram::test
