// The smallest device on which a trace completes.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "replay/replay.h"

namespace vram::replay {

struct MinCapacity {
  uint64_t bytes = 0;  // a multiple of 2 MiB
  // Completing is not monotonic in capacity: a larger device that was tried and failed.
  std::optional<uint64_t> failure_above;
};

// Climbs from `peak_bytes` in steps of 1%, bisects the last step to a page, then tries a few larger
// sizes. Empty if not even a roomy device completes.
std::optional<MinCapacity> search_capacity(uint64_t peak_bytes,
                                           const std::function<bool(uint64_t)>& completes);

// That search over unjudged replays on the simulator. `on_trial` hears of each capacity beforehand.
std::optional<MinCapacity> find_min_capacity(const Trace& trace, const AllocatorFactory& factory,
                                             const GpuChoice& choice,
                                             const std::function<void(uint64_t)>& on_trial = {});

}  // namespace vram::replay
