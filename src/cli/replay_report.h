#pragma once

#include <optional>
#include <string>

#include "cli/replay_command.h"
#include "replay/min_capacity.h"
#include "replay/replay.h"

namespace vram::cli {

struct ReplayReport {
  const ReplayFlags& flags;
  const Trace& trace;
  replay::GpuChoice gpu;
  replay::Outcome outcome;
  std::optional<replay::WarmSpeed> speed;
  std::optional<replay::MinCapacity> min_capacity;
};

void print_as_table(const ReplayReport& report);
void print_as_json(const ReplayReport& report);

// Where and why a replay ran out of memory.
std::string refusal_text(const ReplayReport& report);

}  // namespace vram::cli
