#include "cli/replay_command.h"

#include "cli/output.h"
#include "cli/replay_input.h"
#include "cli/replay_report.h"
#include "cli/simulator_flags.h"
#include "replay/library_allocator.h"

namespace vram::cli {
namespace {

using replay::library_allocator;
using replay::StreamNaming;

replay::GpuChoice gpu_from(const ReplayFlags& flags) {
  if (!flags.device) return simulator_from_flags(flags.capacity, flags.lag);
  if (flags.capacity) {
    throw UsageError("--capacity sizes the simulator; with --device, use --conf limit:SIZE");
  }
  if (flags.lag) throw UsageError("--lag needs the simulator; leave out --device");
  if (flags.min_capacity)
    throw UsageError("--min-capacity needs the simulator; leave out --device");
  return {.device = flags.device};
}

}  // namespace

ExitCode run_replay(const ReplayFlags& flags) {
  const replay::GpuChoice gpu = gpu_from(flags);
  std::vector<std::string> conf = flags.conf;
  if (flags.backend) conf.push_back("backend:" + *flags.backend);
  const std::string settings = replay_settings(conf);
  if (!gpu.device) refuse_guards_without_bytes(settings);
  const Trace trace = read_with_progress(flags.trace, flags.recorded_device);
  const replay::AllocatorFactory allocator = library_allocator(
      flags.raw_streams ? StreamNaming::kRaw : StreamNaming::kRegistered, settings);

  const auto show_rows = [&](size_t done) {
    show_progress("replaying: " + std::to_string(100 * done / trace.rows.size()) + "%");
  };
  ReplayReport report{flags, trace, gpu,
                      replay::replay(trace, allocator, {.gpu = gpu, .progress = show_rows})};
  if (report.outcome.completed && !flags.no_timing) {
    show_progress("timing warm calls");
    report.speed = replay::measure_warm_speed(
        trace, library_allocator(StreamNaming::kRegistered, settings), gpu);
  }
  if (flags.min_capacity) {
    report.min_capacity = replay::find_min_capacity(trace, allocator, gpu, [](uint64_t capacity) {
      show_progress("trying a device of " + readable_size(capacity));
    });
  }
  show_progress("");

  if (trace.device_peaks.size() > 1 && !flags.recorded_device) {
    print_error("replayed the file's device " + std::to_string(trace.device) +
                ", whose peak is the highest; --recorded-device chooses another");
  }
  flags.json ? print_as_json(report) : print_as_table(report);
  if (!report.outcome.completed) print_error(refusal_text(report));
  if (report.outcome.finding_count != 0) return ExitCode::kFindings;
  return report.outcome.completed ? ExitCode::kSuccess : ExitCode::kOutOfMemory;
}

}  // namespace vram::cli
