#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <cstdio>

#include "gpucheck/runner.h"

int main(int argc, char** argv) {
  constexpr int kCouldNotRun = 2;
  vram::gpucheck::Settings settings;
  std::string child;

  CLI::App app("Checks vramalloc, and what it assumes of CUDA, on this machine's GPU.",
               "gpu-check");
  app.add_flag("--simulate", settings.simulate, "Rehearse on the simulated GPU");
  app.add_option("--output", settings.output,
                 "The results file (gpu-check.json, or gpu-check-simulated.json)")
      ->type_name("FILE");
  app.add_option("--only", settings.only, "Run just the checks whose names contain this");
  app.add_option("--time-limit", settings.time_limit_seconds, "For the whole run")
      ->type_name("SECONDS")
      ->check(CLI::Range(1.0, 86400.0).description(""))
      ->capture_default_str();
  app.add_option("--child", child)->group("");
  try {
    app.parse(argc, argv);
    if (!child.empty()) return vram::gpucheck::run_one(child);
    return vram::gpucheck::run_all(settings) ? 0 : 1;
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kCouldNotRun;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "gpu-check: %s\n", error.what());
    return kCouldNotRun;
  }
}
