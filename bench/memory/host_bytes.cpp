#include <malloc.h>
#include <spdlog/fmt/fmt.h>
#include <sys/prctl.h>

#include <ctime>
#include <fstream>

#include "harness/allocators.h"
#include "harness/loop.h"
#include "memory/tasks.h"

namespace vram::bench {
namespace {

// Small blocks, so that the driver's record of the memory under them is next to nothing.
constexpr Churn kChurn = {.live_blocks = 100'000, .size_limit = 64 * kKiB, .pairs = 500'000};
constexpr uint64_t kLongRunOperations = 10'000'000;
constexpr std::clock_t kLongRunLimit = 3 * CLOCKS_PER_SEC;

// What the kernel counts, so it does not matter how an allocator gets its host memory.
double anonymous_bytes() {
  malloc_trim(0);
  std::ifstream totals("/proc/self/smaps_rollup");
  double kibibytes = 0;
  for (std::string word; totals >> word;) {
    if (word == "Anonymous:" && totals >> kibibytes) return kibibytes * kKiB;
  }
  throw std::runtime_error("cannot read /proc/self/smaps_rollup");
}

}  // namespace

void report_host_bytes(const Options& options) {
  prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
  const Workload workload = random_sizes(kChurn, options.seed);
  const auto batches = batches_of(workload.loop);
  const replay::AllocatorFactory factory = allocator_factory(options.allocator, options.gpu);
  const replay::Gpu gpu(options.gpu, workload.stream_count);
  const auto allocator = factory(gpu.device(), gpu.streams());
  Loop loop(*allocator, gpu.streams(), workload.slot_count);

  // The first block pays for whatever the allocator sets up lazily.
  const std::span<const TraceRow> set_up = workload.set_up;
  loop.run(set_up.first(1));
  const double fixed = anonymous_bytes();
  const auto per_block = [&] { return (anonymous_bytes() - fixed) / kChurn.live_blocks; };
  loop.run(set_up.subspan(1));
  const double filled = per_block();

  uint64_t operations = 0;
  size_t next = 0;
  const auto run_half = [&] {
    const uint64_t goal = operations + kLongRunOperations / 2;
    const std::clock_t deadline = std::clock() + kLongRunLimit / 2;
    while (operations < goal && std::clock() < deadline) {
      const std::span<const TraceRow> batch = batches[next++ % batches.size()];
      loop.run(batch);
      operations += batch.size();
    }
    return per_block();
  };
  const double halfway = run_half();
  const double at_end = run_half();
  fmt::print(
      R"({{"live_blocks":{},"filled":{:.1f},"halfway":{:.1f},"at_end":{:.1f},"operations":{}}})"
      "\n",
      kChurn.live_blocks, filled, halfway, at_end, operations);
}

}  // namespace vram::bench
