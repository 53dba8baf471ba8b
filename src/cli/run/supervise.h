// Standing between a program and whoever started us, as invisibly as a parent can.
#pragma once

#include <string>
#include <vector>

namespace vram::cli {

struct Ending {
  int pid = 0;
  int status = 0;  // as waitpid gives it
  bool has_started = false;
};

// Runs the program, passing on the signals that are sent to us.
Ending supervise(const std::vector<std::string>& command);

// Exits with the program's code, or dies of its signal.
[[noreturn]] void end_like(const Ending& ending);

}  // namespace vram::cli
