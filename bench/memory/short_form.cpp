#include <spdlog/fmt/fmt.h>

#include "harness/allocators.h"
#include "harness/patterns.h"
#include "memory/device_meter.h"
#include "memory/tasks.h"
#include "replay/replay.h"

namespace vram::bench {
namespace {

constexpr const char* kRow = "{:<24} {:<16} {:>12} {:>14}\n";

void print_row(const Options& options, const std::string& name, const Trace& trace,
               const char* allocator) {
  const replay::AllocatorFactory factory = allocator_factory({allocator}, options.gpu);
  const replay::Outcome outcome =
      replay::replay(trace, options.gpu.device ? metered(factory, std::nullopt) : factory,
                     {.gpu = options.gpu, .judge = false});
  std::string efficiency = "does not fit";
  std::string speed = "-";
  if (outcome.completed) {
    const auto peak = static_cast<double>(std::max<uint64_t>(outcome.costs.peak_physical_bytes, 1));
    efficiency =
        fmt::format("{:.1f}", 100 * static_cast<double>(trace.peak_requested_bytes) / peak);
    if (const auto warm = replay::measure_warm_speed(trace, factory, options.gpu)) {
      speed = fmt::format("{:.0f}", warm->ns_per_op);
    }
  }
  fmt::print(kRow, trace_label(name), allocator, efficiency, speed);
}

}  // namespace

void report_short_form(const Options& options) {
  std::vector<const char*> allocators = {"vramalloc", "vramalloc-plain", "driver"};
  // The simulator's pool is our own guess, so its figures would say nothing about NVIDIA's.
  if (options.gpu.device) allocators.push_back("driver-pool");
  std::vector<std::string> names = pattern_names();
  names.insert(names.end(), options.traces.begin(), options.traces.end());

  const replay::Outcome idle = replay::replay({}, allocator_factory({"none"}, options.gpu),
                                              {.gpu = options.gpu, .judge = false});
  fmt::print("{} ({}). Time inside the driver is {}.\n", idle.device_name,
             idle.simulated ? "simulated" : "measured",
             options.gpu.device ? "included" : "left out");
  fmt::print(kRow, "trace", "allocator", "efficiency %", "warm ns per op");
  for (const std::string& name : names) {
    const Trace trace = load_trace(name, options.seed);
    for (const char* allocator : allocators) print_row(options, name, trace, allocator);
  }
}

}  // namespace vram::bench
