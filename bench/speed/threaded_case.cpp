#include <algorithm>
#include <atomic>
#include <barrier>
#include <exception>
#include <thread>

#include "harness/loop.h"
#include "speed/cases.h"

namespace vram::bench {
namespace {

// A round must be long beside the time that it takes to wake a thread.
constexpr uint32_t kPairsPerRound = 100'000;
constexpr uint32_t kLiveBlocksPerThread = 100;
constexpr uint32_t kBlocksPerHandOver = 1000;
constexpr uint64_t kSizeLimit = kMiB;

// Runs `work` on each thread at once, round after round.
class Threads : public Case {
 public:
  Threads(const Rig& rig, unsigned count) : rig_(rig), count_(count), barrier_(count + 1) {}

  [[nodiscard]] uint64_t operations_per_step() const override { return 2 * kPairsPerRound; }

  void step() override {
    Stopwatch::Lap lap = rig_.stopwatch.lap([this] {
      barrier_.arrive_and_wait();
      barrier_.arrive_and_wait();
    });
    if (failed_) std::rethrow_exception(failure_);
    lap.quick_answers = quick_answers_.exchange(0);
    rounds_.push_back(rig_.stopwatch.own_ns(lap, count_));
  }

  void forget_times() override { rounds_.clear(); }

  std::map<std::string, double> figures() override {
    std::ranges::sort(rounds_);
    return {{"own_ns", rounds_[rounds_.size() / 2] / static_cast<double>(operations_per_step())}};
  }

 protected:
  virtual void work(unsigned thread) = 0;
  [[nodiscard]] bool has_failed() const { return failed_; }

  void start_and_warm_up() {
    CUcontext context = nullptr;
    VRAM_DRIVER_CALL(rig_.gpu.driver(), cuCtxGetCurrent, &context);
    for (unsigned thread = 0; thread < count_; ++thread) {
      threads_.emplace_back([this, context, thread] { serve(context, thread); });
    }
    // Not step(): a failure must wait until there is a whole object to destroy.
    barrier_.arrive_and_wait();
    barrier_.arrive_and_wait();
    quick_answers_ = 0;
  }

  void stop() {
    is_stopping_ = true;
    barrier_.arrive_and_wait();
    for (std::thread& thread : threads_) thread.join();
  }

 private:
  void serve(CUcontext context, unsigned thread) {
    VRAM_DRIVER_CALL(rig_.gpu.driver(), cuCtxSetCurrent, context);
    for (barrier_.arrive_and_wait(); !is_stopping_; barrier_.arrive_and_wait()) {
      const uint64_t answers = quick_answers::given_to_this_thread();
      try {
        if (!failed_) work(thread);
      } catch (const std::exception&) {
        if (!failed_.exchange(true)) failure_ = std::current_exception();
      }
      quick_answers_ += quick_answers::given_to_this_thread() - answers;
      barrier_.arrive_and_wait();
    }
  }

  Rig rig_;
  unsigned count_;
  std::barrier<> barrier_;
  std::vector<std::thread> threads_;
  bool is_stopping_ = false;
  std::atomic<bool> failed_ = false;
  std::exception_ptr failure_;
  std::atomic<uint64_t> quick_answers_ = 0;
  std::vector<double> rounds_;
};

// Each thread frees and allocates blocks of its own.
class SideBySide final : public Threads {
 public:
  SideBySide(const Rig& rig, unsigned count, Sharing sharing, uint64_t seed) : Threads(rig, count) {
    for (unsigned thread = 0; thread < count; ++thread) {
      const auto stream = static_cast<uint16_t>(sharing == Sharing::kOwnStreams ? thread : 0);
      workloads_.push_back(random_sizes(
          {kLiveBlocksPerThread, kSizeLimit, kPairsPerRound / count, stream}, seed + thread));
      loops_.emplace_back(rig.allocator, rig.gpu.streams(), kLiveBlocksPerThread);
      loops_.back().run(workloads_.back().set_up);
    }
    start_and_warm_up();
  }

  ~SideBySide() override {
    stop();
    for (size_t i = 0; i < loops_.size() && !has_failed(); ++i)
      loops_[i].undo(workloads_[i].set_up);
  }

 private:
  void work(unsigned thread) override { loops_[thread].run(workloads_[thread].loop); }

  std::vector<Workload> workloads_;
  std::vector<Loop> loops_;
};

// One thread fills a tray with blocks while the other frees those of the tray before.
class HandOver final : public Threads {
 public:
  HandOver(const Rig& rig, uint64_t seed)
      : Threads(rig, 2),
        fill_(random_sizes({kBlocksPerHandOver, kSizeLimit, 0}, seed).set_up),
        trays_(2, Loop(rig.allocator, rig.gpu.streams(), kBlocksPerHandOver)) {
    start_and_warm_up();
  }
  ~HandOver() override { stop(); }

 private:
  void work(unsigned thread) override {
    for (uint32_t i = 0; i < kPairsPerRound / kBlocksPerHandOver; ++i) {
      if (thread == 0) {
        if (!wait_until([this] { return filled_ - emptied_ < trays_.size(); })) return;
        trays_[filled_ % trays_.size()].run(fill_);
        ++filled_;
      } else {
        if (!wait_until([this] { return filled_ > emptied_; })) return;
        trays_[emptied_ % trays_.size()].undo(fill_);
        ++emptied_;
      }
    }
  }

  template <typename Condition>
  bool wait_until(const Condition& condition) const {
    while (!condition() && !has_failed()) std::this_thread::yield();
    return !has_failed();
  }

  std::vector<TraceRow> fill_;
  std::vector<Loop> trays_;
  std::atomic<uint64_t> filled_ = 0;
  std::atomic<uint64_t> emptied_ = 0;
};

}  // namespace

std::unique_ptr<Case> threaded_case(const Rig& rig, unsigned threads, Sharing sharing,
                                    uint64_t seed) {
  if (sharing == Sharing::kFreesFromAnotherThread) return std::make_unique<HandOver>(rig, seed);
  return std::make_unique<SideBySide>(rig, threads, sharing, seed);
}

}  // namespace vram::bench
