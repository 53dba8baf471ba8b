// The command line's grammar. Each subcommand is a struct of flags and a function that runs it, so
// that only this file compiles CLI11.

#include <CLI/CLI.hpp>
#include <iostream>

#include "cli/doctor_command.h"
#include "cli/output.h"
#include "cli/replay_command.h"
#include "replay/errors.h"
#include "report/trace.h"
#include "vramalloc/vramalloc.h"

namespace vram::cli {
namespace {

constexpr const char* kExitCodes =
    "Exit codes: 0 success, 1 other error, 2 bad input, 3 out of memory, 4 findings,\n"
    "5 no driver or device.";

CLI::App* add_replay(CLI::App& app, ReplayFlags& flags) {
  CLI::App* command =
      app.add_subcommand("replay", "Run an allocation trace, and report what it needed");
  command->add_option("TRACE", flags.trace, "CSV of op,id,bytes,stream; plain or gzipped")
      ->type_name("")
      ->required();
  command->add_option("--capacity", flags.capacity, "The simulated device's size (default 1TiB)")
      ->type_name("SIZE");
  command->add_option("--backend", flags.backend, "auto, vmm, malloc or async")->type_name("NAME");
  command->add_option("--conf", flags.conf, "Options as in VRAMALLOC_CONF: key:value,...")
      ->type_name("TEXT")
      ->allow_extra_args(false);
  command->add_option("--lag", flags.lag, "Queued work completes N rows late (default 0)")
      ->type_name("N");
  command->add_flag("--min-capacity", flags.min_capacity,
                    "Find the smallest device that completes");
  command->add_option("--device", flags.device, "Use real GPU number N, not the simulator")
      ->type_name("N");
  command->add_flag("--raw-streams", flags.raw_streams,
                    "Use vram_alloc and vram_free, not registered streams");
  command->add_flag("--no-timing", flags.no_timing, "Skip the passes that time warm calls");
  command->add_flag("--json", flags.json, "Print JSON");
  command->footer(
      std::string("Examples:\n"
                  "  vramalloc replay train.csv.gz --min-capacity\n"
                  "  vramalloc replay train.csv.gz --capacity 24GiB --backend malloc\n\n") +
      kExitCodes);
  return command;
}

CLI::App* add_doctor(CLI::App& app, DoctorFlags& flags) {
  CLI::App* command =
      app.add_subcommand("doctor", "Show the driver, devices and options, and run a self-test");
  command->add_flag("--simulate", flags.simulate, "Examine the simulator, not the real driver");
  command->add_flag("--json", flags.json, "Print JSON");
  return command;
}

ExitCode run(int argc, char** argv) {
  CLI::App app("vramalloc: a caching allocator for CUDA device memory", "vramalloc");
  app.set_version_flag("--version", std::string("vramalloc ") + vram_version(),
                       "Print the version");
  app.footer(kExitCodes);
  app.require_subcommand(0, 1);
  ReplayFlags replay_flags;
  const CLI::App* replay = add_replay(app, replay_flags);
  DoctorFlags doctor_flags;
  const CLI::App* doctor = add_doctor(app, doctor_flags);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help_or_version) {
    app.exit(help_or_version);
    return ExitCode::kSuccess;
  } catch (const CLI::ParseError& error) {
    const std::vector<CLI::App*> chosen = app.get_subcommands();
    const std::string name = chosen.empty() ? "" : chosen.front()->get_name() + " ";
    throw UsageError(std::string(error.what()) + "\nSee 'vramalloc " + name + "--help'.");
  }
  if (replay->parsed()) return run_replay(replay_flags);
  if (doctor->parsed()) return run_doctor(doctor_flags);
  std::cerr << app.help();
  return ExitCode::kBadInput;
}

ExitCode failed(ExitCode code, const std::exception& error) {
  print_error(error.what());
  return code;
}

ExitCode run_and_report_errors(int argc, char** argv) {
  try {
    const ExitCode code = run(argc, argv);
    if (!std::cout.flush()) throw std::runtime_error("cannot write to standard output");
    return code;
  } catch (const UsageError& error) {
    return failed(ExitCode::kBadInput, error);
  } catch (const TraceError& error) {
    return failed(ExitCode::kBadInput, error);
  } catch (const replay::BadSetting& error) {
    return failed(ExitCode::kBadInput, error);
  } catch (const replay::Unavailable& error) {
    return failed(ExitCode::kUnavailable, error);
  } catch (const std::exception& error) {
    return failed(ExitCode::kError, error);
  }
}

}  // namespace
}  // namespace vram::cli

int main(int argc, char** argv) {
  return static_cast<int>(vram::cli::run_and_report_errors(argc, argv));
}
