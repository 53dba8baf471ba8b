// Times an allocator without the driver under it. On a real device the driver's time stays in.
#pragma once

#include <chrono>
#include <cstdint>

#include "replay/gpu.h"
#include "speed/quick_answers.h"

namespace vram::bench {

class Stopwatch {
 public:
  struct Lap {
    double wall_ns = 0;
    double simulator_ns = 0;  // summed over threads
    uint64_t simulator_calls = 0;
    uint64_t quick_answers = 0;  // to this thread
  };

  // Finds what the clock and each kind of driver call add to a lap. A peer reaches the driver
  // through the runtime, whose time is not the peer's either.
  Stopwatch(const replay::Gpu& gpu, bool through_runtime);

  template <typename Action>
  Lap lap(const Action& action) const {
    const vramsim_counts before = counts();
    const uint64_t answers = quick_answers::given_to_this_thread();
    const auto start = std::chrono::steady_clock::now();
    action();
    const std::chrono::duration<double, std::nano> wall = std::chrono::steady_clock::now() - start;
    const vramsim_counts after = counts();
    return {wall.count(), static_cast<double>(after.inside_ns - before.inside_ns),
            after.calls - before.calls, quick_answers::given_to_this_thread() - answers};
  }

  // The lap less the driver's part, when `threads` shared the work evenly.
  [[nodiscard]] double own_ns(const Lap& lap, unsigned threads = 1) const;

 private:
  [[nodiscard]] vramsim_counts counts() const {
    return simulator_ != nullptr ? simulator_->counts() : vramsim_counts{};
  }

  const replay::Simulator* simulator_;
  unsigned cores_;
  double clock_ns_ = 0;
  double simulator_call_ns_ = 0;  // what the simulator's own stopwatch misses of each call
  double quick_answer_ns_ = 0;
};

}  // namespace vram::bench
