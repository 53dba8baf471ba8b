// Runs every check in a process of its own, within one time limit.
#pragma once

#include <string>

namespace vram::gpucheck {

struct Settings {
  bool simulate = false;
  // A path; the default depends on `simulate`.
  std::string output;
  // Runs just the checks whose names contain this.
  std::string only;
  double time_limit_seconds = 450;
};

// Returns whether nothing failed. Throws if the run cannot start, as on a machine with no GPU.
bool run_all(const Settings& settings);

// The child's side: runs one check in this process, and returns the exit code for it.
int run_one(const std::string& name);

}  // namespace vram::gpucheck
