#include <algorithm>
#include <chrono>
#include <limits>

#include "replay/child.h"
#include "replay/replay.h"

namespace vram::replay {
namespace {

constexpr int kTimedPasses = 3;
// The simulator's clock advances between batches, outside the timed code. Short batches keep a lag
// close to what was asked for.
constexpr size_t kLongestBatchUnderLag = 64;

template <typename Action>
double ns_of(const Action& action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  return std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count();
}

// The least of several tries, since other processes only ever add time.
template <typename Measure>
double least_of(const Measure& measure) {
  double least = std::numeric_limits<double>::infinity();
  for (int attempt = 0; attempt < 20; ++attempt) least = std::min(least, measure());
  return least;
}

class TimedPasses {
 public:
  TimedPasses(const Trace& trace, const AllocatorFactory& factory, const GpuChoice& choice)
      : trace_(trace),
        gpu_(choice, trace.stream_count),
        simulator_(gpu_.simulator()),
        longest_batch_(choice.lag == 0 ? trace.rows.size() : kLongestBatchUnderLag),
        allocator_(factory(gpu_.device(), gpu_.streams())),
        blocks_(trace.slot_count) {
    std::vector<bool> live(trace.slot_count);
    for (const TraceRow& row : trace.rows) {
      if (row.op != TraceOp::kAlloc && row.op != TraceOp::kFree) continue;
      live[row.slot] = row.op == TraceOp::kAlloc;
      ++operations_;
    }
    for (uint32_t slot = 0; slot < trace.slot_count; ++slot) {
      if (live[slot]) never_freed_.push_back(slot);
    }
  }

  WarmSpeed fastest() {
    pass();
    calibrate();
    WarmSpeed best = pass();
    for (int i = 1; i < kTimedPasses; ++i) {
      const WarmSpeed next = pass();
      if (next.ns_per_op < best.ns_per_op) best = next;
    }
    return best;
  }

 private:
  struct Sample {
    double ns = 0;  // outside the driver
    uint64_t calls = 0;
    uint64_t memory_calls = 0;
    uint64_t modelled_ns = 0;
  };

  template <typename Action>
  void measure(Sample& sum, const Action& action) const {
    if (simulator_ == nullptr) {
      sum.ns += ns_of(action);
      return;
    }
    const vramsim_counts before = simulator_->counts();
    simulator_->set_timing(1);
    const double ns = ns_of(action);
    simulator_->set_timing(0);
    const vramsim_counts after = simulator_->counts();
    sum.ns += ns - static_cast<double>(after.inside_ns - before.inside_ns);
    sum.calls += after.calls - before.calls;
    sum.memory_calls += after.memory_calls - before.memory_calls;
    sum.modelled_ns += after.modelled_ns - before.modelled_ns;
  }

  // Reading a clock costs as much as a warm call, and the simulator's stopwatch cannot time itself.
  void calibrate() {
    ns_per_batch_ = least_of([] { return ns_of([] {}); });
    if (simulator_ == nullptr) return;
    constexpr int kCalls = 1000;
    const auto get_context = gpu_.driver().find<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");
    ns_per_driver_call_ = least_of([&] {
      Sample sample;
      CUcontext context = nullptr;
      measure(sample, [&] {
        for (int i = 0; i < kCalls; ++i) get_context(&context);
      });
      return sample.ns / kCalls;
    });
  }

  // No work is queued, so the program's waits between streams have nothing to order.
  void play(std::span<const TraceRow> rows) {
    Allocator& allocator = *allocator_;
    const Stream* streams = gpu_.streams().data();
    Block* blocks = blocks_.data();
    for (const TraceRow& row : rows) {
      if (row.op == TraceOp::kAlloc) {
        blocks[row.slot] = {allocator.allocate(row.bytes, streams[row.stream]), row.bytes,
                            row.stream};
      } else if (row.op == TraceOp::kFree) {
        allocator.free(blocks[row.slot], streams[row.stream]);
      } else if (row.op == TraceOp::kUse) {
        allocator.record_use(blocks[row.slot], streams[row.stream]);
      }
    }
  }

  WarmSpeed pass() {
    const auto is_sync = [](const TraceRow& row) {
      return row.op == TraceOp::kSyncStream || row.op == TraceOp::kSyncDevice;
    };
    Sample sum;
    for (std::span<const TraceRow> rest = trace_.rows; !rest.empty();) {
      std::span<const TraceRow> batch = rest.first(std::min(rest.size(), longest_batch_));
      batch = {batch.begin(), std::ranges::find_if(batch, is_sync)};
      if (batch.empty()) {
        batch = rest.first(1);
        batch[0].op == TraceOp::kSyncDevice ? gpu_.sync_device()
                                            : gpu_.sync_stream(batch[0].stream);
      } else {
        measure(sum, [&] { play(batch); });
        sum.ns -= ns_per_batch_;
      }
      if (simulator_ != nullptr) simulator_->tick(batch.size());
      rest = rest.subspan(batch.size());
    }
    for (const uint32_t slot : never_freed_) {
      allocator_->free(blocks_[slot], gpu_.streams()[blocks_[slot].stream]);
    }
    gpu_.sync_device();

    const auto per_op = [this](auto total) { return static_cast<double>(total) / operations_; };
    const double ns = sum.ns - static_cast<double>(sum.calls) * ns_per_driver_call_;
    return {per_op(std::max(ns, 0.0)), per_op(sum.calls), per_op(sum.memory_calls),
            per_op(sum.modelled_ns)};
  }

  const Trace& trace_;
  Gpu gpu_;
  const Simulator* simulator_;
  size_t longest_batch_;
  std::unique_ptr<Allocator> allocator_;
  std::vector<Block> blocks_;
  std::vector<uint32_t> never_freed_;
  double operations_ = 0;
  double ns_per_batch_ = 0;
  double ns_per_driver_call_ = 0;
};

}  // namespace

std::optional<WarmSpeed> measure_warm_speed(const Trace& trace, const AllocatorFactory& factory,
                                            const GpuChoice& choice) {
  if (trace.slot_count == 0) return std::nullopt;
  GpuChoice unjudged = choice;
  unjudged.settings += ",judge:off";
  try {
    return value_from_child([&] { return TimedPasses(trace, factory, unjudged).fastest(); });
  } catch (const OutOfMemory&) {
    return std::nullopt;
  }
}

}  // namespace vram::replay
