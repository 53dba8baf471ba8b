#include "cli/grammar.h"
#include "cli/report/report_command.h"

namespace vram::cli {

Subcommand add_report(CLI::App& app) {
  static ReportFlags flags;
  CLI::App* command = app.add_subcommand(
      "report", "Explain where a recorded job's memory went, and what vramalloc would need");
  command
      ->add_option("FILE", flags.files,
                   "A vramalloc trace or snapshot, a PyTorch snapshot, a torch.profiler trace or "
                   "an RMM log; plain or gzipped. Several are compared")
      ->type_name("")
      ->required();
  command->add_option("--html", flags.html, "Also write a page that works offline")
      ->type_name("OUT");
  command->add_flag("--json", flags.json, "Print JSON");
  command->add_option("--capacity", flags.capacity, "Say whether the job would fit in this much")
      ->type_name("SIZE");
  command->add_option("--conf", flags.conf, "Options for the simulation: key:value,...")
      ->type_name("TEXT")
      ->allow_extra_args(false);
  command
      ->add_option("--recorded-device", flags.recorded_device,
                   "Which of the file's devices (default: the highest peak)")
      ->type_name("N");
  command->footer(std::string("Examples:\n"
                              "  vramalloc report snapshot.pickle --html report.html\n"
                              "  vramalloc report train.csv.gz --capacity 24GiB\n"
                              "  vramalloc report rank*.pickle\n\n") +
                  kExitCodes);
  return {command, [] { return run_report(flags); }};
}

}  // namespace vram::cli
