#pragma once

#include <string>

#include "cli/run/command.h"

namespace vram::cli {

// Checks the flags, and sets the variables that carry them to the program. Throws if one is bad.
void prepare_environment(const RunFlags& flags);

// The file that a process with this id would write for --stats or --record, if it were alone.
std::string output_path(const std::string& flag, int pid);

}  // namespace vram::cli
