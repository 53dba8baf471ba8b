#pragma once

#include "cli/exit_code.h"

namespace vram::cli {

struct DoctorFlags {
  bool simulate = false;
  bool json = false;
};

ExitCode run_doctor(const DoctorFlags& flags);

}  // namespace vram::cli
