// Lists a device's blocks, for snapshots. No lock may be held.
#pragma once

#include <cstdint>
#include <vector>

#include "allocator/cache.h"

namespace vram {

struct SurveyedBlock {
  uint64_t address;
  uint64_t size;
  uint64_t requested;
  CUstream stream;
  const PrivatePool* pool;
  BlockState state;  // kLive, kPending or kIdle
  Arena arena;
  uint32_t flags;
  bool starts_range;
};

std::vector<SurveyedBlock> survey(Device& device);
// The same with no driver call, so with the blocks of a context whose death has not been noticed.
std::vector<SurveyedBlock> last_survey(Device& device);

}  // namespace vram
