#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/exit_code.h"

namespace vram::cli {

struct ReplayFlags {
  std::string trace;
  std::optional<std::string> capacity;
  std::optional<std::string> lag;
  std::optional<std::string> backend;
  std::vector<std::string> conf;
  std::optional<int> device;
  std::optional<int> recorded_device;
  bool min_capacity = false;
  bool raw_streams = false;
  bool no_timing = false;
  bool json = false;
};

ExitCode run_replay(const ReplayFlags& flags);

}  // namespace vram::cli
