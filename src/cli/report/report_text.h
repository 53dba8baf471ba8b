#pragma once

#include "cli/output.h"

namespace vram::cli {

// For the terminal. It is made from the JSON, so the two cannot disagree.
void print_report(const Json& report);

}  // namespace vram::cli
