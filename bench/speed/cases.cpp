#include "speed/cases.h"

#include <algorithm>
#include <ctime>
#include <exception>
#include <limits>
#include <numeric>

#include "harness/loop.h"

namespace vram::bench {
namespace {

constexpr double kUntimed = std::numeric_limits<double>::infinity();

uint64_t operations_in(std::span<const TraceRow> rows) {
  return std::ranges::count_if(rows, [](const TraceRow& row) { return row.op != TraceOp::kUse; });
}

class Batched : public Case {
 public:
  Batched(const Rig& rig, Workload workload)
      : rig_(rig),
        workload_(std::move(workload)),
        batches_(batches_of(workload_.loop)),
        loop_(rig.allocator, rig.gpu.streams(), workload_.slot_count) {
    loop_.run(workload_.set_up);
  }
  ~Batched() override {
    // After a failure, some slot holds a block that has been freed.
    if (std::uncaught_exceptions() == 0) loop_.undo(workload_.set_up);
  }

  [[nodiscard]] uint64_t operations_per_step() const override { return batches_.front().size(); }

 protected:
  [[nodiscard]] const std::vector<std::span<const TraceRow>>& batches() const { return batches_; }
  [[nodiscard]] bool at_start() const { return next_ % batches_.size() == 0; }
  size_t advance() { return next_++ % batches_.size(); }

  double time(std::span<const TraceRow> rows) {
    return rig_.stopwatch.own_ns(rig_.stopwatch.lap([&] { loop_.run(rows); }));
  }

  // Once round the loop, or as far as a slow allocator gets. It then has fewer holes to search than
  // it would in the end, so stopping early is in its favour.
  void warm_up() {
    const std::clock_t deadline = std::clock() + 2 * CLOCKS_PER_SEC;
    while (next_ < batches_.size() && std::clock() < deadline) loop_.run(batches_[advance()]);
  }

 private:
  Rig rig_;
  Workload workload_;
  std::vector<std::span<const TraceRow>> batches_;
  Loop loop_;
  size_t next_ = 0;
};

class Churning : public Batched {
 public:
  Churning(const Rig& rig, Workload workload)
      : Batched(rig, std::move(workload)), fastest_(batches().size(), kUntimed) {
    warm_up();
  }

  void step() override {
    const size_t batch = advance();
    fastest_[batch] = std::min(fastest_[batch], time(batches()[batch]));
  }

  void forget_times() override { std::ranges::fill(fastest_, kUntimed); }

  // The batches are alike, and a long loop may not come round to each of them twice.
  std::map<std::string, double> figures() override {
    std::vector<double> times = fastest_;
    std::erase(times, kUntimed);
    std::ranges::sort(times);
    return {{"own_ns", times[times.size() / 2] / static_cast<double>(operations_per_step())}};
  }

 protected:
  [[nodiscard]] double total_ns() const { return std::reduce(fastest_.begin(), fastest_.end()); }

 private:
  std::vector<double> fastest_;
};

class WholeTrace final : public Churning {
 public:
  WholeTrace(const Rig& rig, Workload workload) : Churning(rig, std::move(workload)) {
    for (const auto batch : batches()) operations_ += operations_in(batch);
    // A trace cannot be left halfway, as a warm-up that ran out of time would leave it.
    while (!at_start()) time(batches()[advance()]);
  }

  [[nodiscard]] uint64_t operations_per_step() const override { return operations_; }

  void step() override {
    for (size_t i = 0; i < batches().size(); ++i) Churning::step();
  }

  std::map<std::string, double> figures() override {
    return {{"own_ns", total_ns() / static_cast<double>(operations_)}};
  }

 private:
  uint64_t operations_ = 0;
};

class Tail final : public Batched {
 public:
  Tail(const Rig& rig, Workload workload) : Batched(rig, std::move(workload)) { warm_up(); }

  void step() override {
    for (const TraceRow& row : batches()[advance()]) samples_.push_back(time({&row, 1}));
  }

  void forget_times() override { samples_.clear(); }

  std::map<std::string, double> figures() override {
    std::ranges::sort(samples_);
    return {{"own_ns", samples_[samples_.size() * 999 / 1000]},
            {"median_ns", samples_[samples_.size() / 2]}};
  }

 private:
  std::vector<double> samples_;
};

}  // namespace

std::unique_ptr<Case> churn_case(const Rig& rig, Workload workload) {
  return std::make_unique<Churning>(rig, std::move(workload));
}

std::unique_ptr<Case> trace_case(const Rig& rig, Workload workload) {
  if (workload.loop.empty()) throw std::runtime_error("the trace allocates nothing");
  return std::make_unique<WholeTrace>(rig, std::move(workload));
}

std::unique_ptr<Case> tail_case(const Rig& rig, Workload workload) {
  return std::make_unique<Tail>(rig, std::move(workload));
}

}  // namespace vram::bench
