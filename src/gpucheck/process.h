// Runs a program that may crash or hang.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace vram::gpucheck {

// Where a child writes its observations, apart from whatever the driver prints.
inline constexpr int kRecordsDescriptor = 3;

struct Finished {
  int exit_code = -1;
  // Why there is no exit code, or "".
  std::string mishap;
  double seconds = 0;
  std::string output;
  std::string errors;
  std::string records;
};

// Ends the program and all that it started once it exits or its time is up.
Finished run_process(const std::vector<std::string>& command, double timeout_seconds);

double seconds_since_start();

// Holds bin/, lib/, python/ and checks/.
std::filesystem::path bundle_folder();

}  // namespace vram::gpucheck
