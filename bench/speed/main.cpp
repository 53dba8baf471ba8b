// The warm path under Google Benchmark. Its Time column is per operation and includes whatever
// reached the simulator; the own_ns column leaves that out.

#include <benchmark/benchmark.h>

#include <cstdio>
#include <ctime>
#include <functional>

#include "harness/allocators.h"
#include "harness/patterns.h"
#include "speed/cases.h"
#include "speed/latencies.h"

namespace vram::bench {
namespace {

constexpr unsigned kMostThreads = 8;
constexpr uint64_t kCountedOperations = 20'000;
constexpr int kLeastTimedSteps = 3;
constexpr std::clock_t kLeastTimedClock = CLOCKS_PER_SEC / 8;

using MakeCase = std::function<std::unique_ptr<Case>(const Rig&)>;

// Google Benchmark calls a benchmark several times to find its length. The case lives through that.
class Runner {
 public:
  Runner(const Options& options, const replay::AllocatorFactory& factory, uint32_t streams)
      : gpu_(options.gpu, streams) {
    if (gpu_.simulator() != nullptr) quick_answers::install(gpu_);
    allocator_ = factory(gpu_.device(), gpu_.streams());
    stopwatch_.emplace(gpu_, is_peer(options.allocator));
  }

  void run(benchmark::State& state, const MakeCase& make) {
    if (&make != current_) prepare(make);
    const auto operations = static_cast<benchmark::IterationCount>(case_->operations_per_step());
    while (state.KeepRunningBatch(operations)) case_->step();
    for (const auto& [name, value] : counted_) state.counters[name] = value;
    for (const auto& [name, value] : case_->figures()) state.counters[name] = value;
  }

 private:
  void prepare(const MakeCase& make) {
    case_.reset();
    case_ = make({gpu_, *allocator_, *stopwatch_});
    current_ = &make;
    if (gpu_.simulator() != nullptr) count_calls();
    case_->forget_times();
    // Google Benchmark goes by elapsed time, which on a busy machine would leave too few samples.
    const std::clock_t enough = std::clock() + kLeastTimedClock;
    for (int steps = 1; steps < kLeastTimedSteps || std::clock() < enough; ++steps) case_->step();
  }

  void count_calls() {
    quick_answers::turn(false);
    const DriverUse before = driver_use(gpu_);
    uint64_t operations = 0;
    for (; operations < kCountedOperations; operations += case_->operations_per_step()) {
      case_->step();
    }
    const DriverUse after = driver_use(gpu_);
    quick_answers::turn(true);
    const auto per_op = [&](double DriverUse::*count) {
      return (after.*count - before.*count) / static_cast<double>(operations);
    };
    counted_ = {{"calls", per_op(&DriverUse::calls)},
                {"memory_calls", per_op(&DriverUse::memory_calls)},
                {"driver_ns", per_op(&DriverUse::modelled_ns)}};
  }

  replay::Gpu gpu_;
  std::unique_ptr<replay::Allocator> allocator_;
  std::optional<Stopwatch> stopwatch_;
  const MakeCase* current_ = nullptr;
  std::unique_ptr<Case> case_;
  std::map<std::string, double> counted_;
};

struct Suite {
  std::vector<std::pair<std::string, MakeCase>> cases;
  uint32_t streams = kMostThreads;
};

Suite suite_of(const Options& options) {
  const uint64_t seed = options.seed;
  const auto random = [seed](uint32_t live_blocks) {
    return random_sizes({live_blocks, 2 * kMiB, std::max(2 * live_blocks, 20'000U)}, seed);
  };
  Suite suite;
  auto& cases = suite.cases;
  cases.emplace_back("one-size", [](const Rig& rig) { return churn_case(rig, one_size(kKiB)); });
  for (const uint32_t live : {1'000U, 100'000U}) {
    cases.emplace_back("random-" + std::to_string(live),
                       [=](const Rig& rig) { return churn_case(rig, random(live)); });
  }
  cases.emplace_back("tail", [=](const Rig& rig) { return tail_case(rig, random(1'000)); });
  const auto add_threads = [&](const std::string& name, unsigned threads, Sharing sharing) {
    cases.emplace_back(name,
                       [=](const Rig& rig) { return threaded_case(rig, threads, sharing, seed); });
  };
  add_threads("threads-1", 1, Sharing::kOwnStreams);
  for (const unsigned threads : {2U, kMostThreads}) {
    add_threads("threads-" + std::to_string(threads) + "-own", threads, Sharing::kOwnStreams);
    add_threads("threads-" + std::to_string(threads) + "-shared", threads, Sharing::kOneStream);
  }
  add_threads("remote-free", 2, Sharing::kFreesFromAnotherThread);
  for (const std::string& name : options.traces) {
    const Workload workload = repeated(load_trace(name, seed));
    suite.streams = std::max(suite.streams, workload.stream_count);
    cases.emplace_back("trace/" + trace_label(name),
                       [=](const Rig& rig) { return trace_case(rig, workload); });
  }
  return suite;
}

void run_all(const Options& options) {
  const Suite suite = suite_of(options);
  // Never destroyed: freeing the last case's blocks takes some allocators many seconds.
  Runner& runner =
      *new Runner(options, allocator_factory(options.allocator, options.gpu), suite.streams);
  for (const auto& each : suite.cases) {
    benchmark::RegisterBenchmark(each.first.c_str(), [&](benchmark::State& state) {
      runner.run(state, each.second);
    })->UseRealTime();
  }
  benchmark::RunSpecifiedBenchmarks();
}

}  // namespace
}  // namespace vram::bench

int main(int argc, char** argv) try {
  // Google Benchmark would answer --help with its own flags alone.
  if (argc != 2 || std::string_view(argv[1]) != "--help") benchmark::Initialize(&argc, argv);
  vram::bench::run_all(vram::bench::parse_speed_options(argc, argv));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "vramalloc-speed: %s\n", error.what());
  return 1;
}
