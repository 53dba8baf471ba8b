// The command line's grammar. Each subcommand is a struct of flags and a function that runs it, so
// that only the *_grammar.cpp files compile CLI11.
#pragma once

#include <CLI/CLI.hpp>
#include <functional>

#include "cli/exit_code.h"

namespace vram::cli {

inline constexpr const char* kExitCodes =
    "Exit codes: 0 success, 1 other error, 2 bad input, 3 out of memory, 4 findings,\n"
    "5 no driver or device.";

struct Subcommand {
  const CLI::App* grammar;
  std::function<ExitCode()> run;
};

Subcommand add_run(CLI::App& app);
Subcommand add_report(CLI::App& app);
Subcommand add_replay(CLI::App& app);
Subcommand add_top(CLI::App& app);
Subcommand add_trim(CLI::App& app);
Subcommand add_doctor(CLI::App& app);

}  // namespace vram::cli
