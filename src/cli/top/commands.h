#pragma once

#include "cli/exit_code.h"

namespace vram::cli {

struct TopFlags {
  bool once = false;
  bool json = false;
  double interval = 1;
};

ExitCode run_top(const TopFlags& flags);
ExitCode run_trim(int pid);

}  // namespace vram::cli
