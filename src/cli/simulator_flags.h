#pragma once

#include <optional>
#include <string>

#include "replay/gpu.h"

namespace vram::cli {

// The simulator with this capacity and lag. Each comes from its flag, or else from VRAMALLOC_SIM,
// or else is the default. Throws UsageError.
replay::GpuChoice simulator_from_flags(const std::optional<std::string>& capacity,
                                       const std::optional<std::string>& lag);

// Whether VRAMALLOC_SIM says bytes:on.
bool user_asked_for_bytes();

}  // namespace vram::cli
