#include "replay/min_capacity.h"

#include <algorithm>

namespace vram::replay {
namespace {

constexpr uint64_t kPage = 2 * kMiB;
constexpr uint64_t kLargestPeak = 1024 * kTiB;  // beyond any address space, and far from overflow
constexpr int kStepsBeforeDoubt = 5;

uint64_t grown(uint64_t bytes, uint64_t tenths_of_a_percent) {
  return std::max(round_up(bytes + bytes / 1000 * tenths_of_a_percent, kPage), bytes + kPage);
}

std::optional<uint64_t> first_failure_above(uint64_t minimum,
                                            const std::function<bool(uint64_t)>& completes) {
  uint64_t tried = minimum;
  for (const uint64_t tenths_of_a_percent : {0U, 5U, 10U, 20U, 50U}) {
    const uint64_t capacity = grown(minimum, tenths_of_a_percent);
    if (capacity > tried && !completes(capacity)) return capacity;
    tried = capacity;
  }
  return std::nullopt;
}

}  // namespace

std::optional<MinCapacity> search_capacity(uint64_t peak_bytes,
                                           const std::function<bool(uint64_t)>& completes) {
  if (peak_bytes > kLargestPeak) return std::nullopt;
  uint64_t enough = std::max(round_up(peak_bytes, kPage), kPage);
  uint64_t too_small = enough - kPage;
  const uint64_t roomy = std::max(kTiB, 8 * enough);
  for (int steps = 1; !completes(enough); ++steps) {
    // Under a limit, say, no device is enough: learn that without climbing all the way.
    if (enough == roomy || (steps == kStepsBeforeDoubt && !completes(roomy))) return std::nullopt;
    too_small = enough;
    enough = std::min(grown(enough, 10), roomy);
  }
  while (enough - too_small > kPage) {
    const uint64_t middle = round_down(too_small + (enough - too_small) / 2, kPage);
    (completes(middle) ? enough : too_small) = middle;
  }
  return MinCapacity{enough, first_failure_above(enough, completes)};
}

std::optional<MinCapacity> find_min_capacity(const Trace& trace, const AllocatorFactory& factory,
                                             const GpuChoice& choice,
                                             const std::function<void(uint64_t)>& on_trial) {
  if (choice.device) throw BadSetting("only the simulator's capacity can be varied");
  ReplayOptions options{.gpu = choice, .judge = false};
  return search_capacity(trace.peak_requested_bytes, [&](uint64_t capacity) {
    if (on_trial) on_trial(capacity);
    options.gpu.capacity = capacity;
    return replay(trace, factory, options).completed;
  });
}

}  // namespace vram::replay
