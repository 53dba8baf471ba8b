#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/exit_code.h"

namespace vram::cli {

struct ReportFlags {
  std::vector<std::string> files;
  std::optional<std::string> html;
  std::optional<std::string> capacity;
  std::vector<std::string> conf;
  std::optional<int> recorded_device;
  bool json = false;
};

ExitCode run_report(const ReportFlags& flags);

}  // namespace vram::cli
