#include "cli/grammar.h"
#include "cli/top/commands.h"

namespace vram::cli {

Subcommand add_top(CLI::App& app) {
  static TopFlags flags;
  CLI::App* command = app.add_subcommand("top", "Watch the memory of each device and process");
  command->add_flag("--once", flags.once, "Print the view once, as when the output is no terminal");
  command->add_flag("--json", flags.json, "Print it once, as JSON");
  command->add_option("--interval", flags.interval, "Time between updates (default: 1)")
      ->type_name("SECONDS");
  return {command, [] { return run_top(flags); }};
}

Subcommand add_trim(CLI::App& app) {
  static int pid = 0;
  CLI::App* command =
      app.add_subcommand("trim", "Ask a process that shares a device to give its cache back");
  command->add_option("PID", pid, "The process, as 'vramalloc top' shows it")
      ->required()
      ->type_name("");
  return {command, [] { return run_trim(pid); }};
}

}  // namespace vram::cli
