#pragma once

#include <string>

#include "cli/run/command.h"
#include "preload/tally.h"

namespace vram::cli {

// Makes the tally, and names it in the environment.
const preload::Tally& share_tally();

bool may_have_allocated(const preload::Tally& tally, const RunFlags& flags);

// What the job's processes did, or why nothing was seen of them.
std::string summary_of(const preload::Tally& tally, const RunFlags& flags);

}  // namespace vram::cli
