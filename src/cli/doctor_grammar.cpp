#include "cli/doctor_command.h"
#include "cli/grammar.h"

namespace vram::cli {

Subcommand add_doctor(CLI::App& app) {
  static DoctorFlags flags;
  CLI::App* command =
      app.add_subcommand("doctor", "Show the driver, devices and options, and run a self-test");
  command->add_flag("--simulate", flags.simulate, "Examine the simulator, not the real driver");
  command->add_flag("--json", flags.json, "Print JSON");
  return {command, [] { return run_doctor(flags); }};
}

}  // namespace vram::cli
