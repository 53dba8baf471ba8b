#include "cli/grammar.h"
#include "cli/replay_command.h"

namespace vram::cli {

Subcommand add_replay(CLI::App& app) {
  static ReplayFlags flags;
  CLI::App* command =
      app.add_subcommand("replay", "Run an allocation trace, and report what it needed");
  command
      ->add_option("TRACE", flags.trace, "A trace, snapshot, profile or RMM log; plain or gzipped")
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
  command
      ->add_option("--recorded-device", flags.recorded_device,
                   "Which of the file's devices (default: the highest peak)")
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
  return {command, [] { return run_replay(flags); }};
}

}  // namespace vram::cli
