// The things that are timed. Making one warms the allocator up for it, and destroying it frees its
// blocks.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "harness/workloads.h"
#include "replay/gpu.h"
#include "speed/stopwatch.h"

namespace vram::bench {

struct Rig {
  const replay::Gpu& gpu;
  replay::Allocator& allocator;
  const Stopwatch& stopwatch;
};

// An operation is one allocation or one free.
class Case {
 public:
  virtual ~Case() = default;

  [[nodiscard]] virtual uint64_t operations_per_step() const = 0;
  virtual void step() = 0;
  virtual void forget_times() = 0;
  // From the steps so far. "own_ns" is the time per operation outside the driver.
  [[nodiscard]] virtual std::map<std::string, double> figures() = 0;
};

// A step is one batch of the loop. Each batch's fastest run counts, and of those the median.
std::unique_ptr<Case> churn_case(const Rig& rig, Workload workload);

// A step is the whole loop. The fastest runs of its batches are added up.
std::unique_ptr<Case> trace_case(const Rig& rig, Workload workload);

// Times each operation alone. "own_ns" is the 99.9th percentile.
std::unique_ptr<Case> tail_case(const Rig& rig, Workload workload);

enum class Sharing : uint8_t {
  kOwnStreams,
  kOneStream,
  kFreesFromAnotherThread  // on one stream
};

// "own_ns" is the median round's duration over the operations of all threads.
std::unique_ptr<Case> threaded_case(const Rig& rig, unsigned threads, Sharing sharing,
                                    uint64_t seed);

}  // namespace vram::bench
