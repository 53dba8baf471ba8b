// The devices and their processes at one moment.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "capi/private.h"

namespace vram::cli::top {

struct Process {
  vramp_process figures;  // but for its command
  std::string command;
};

struct Card {
  int device = 0;
  std::string name;
  std::string uuid;
  uint64_t total = 0;
  uint64_t free = VRAMP_UNKNOWN;
  std::vector<Process> processes;

  // Over the processes for which it is known.
  [[nodiscard]] uint64_t sum(uint64_t vramp_process::*figure) const;
  // All that is neither free nor reserved by a process that shares.
  [[nodiscard]] uint64_t others() const;
};

// One for each device. Starts the driver, but no context.
std::vector<std::string> device_names();

std::vector<Card> look_at_cards(const std::vector<std::string>& names);

// Throws what the command's exit code should say.
void require_ok(vram_status status);

}  // namespace vram::cli::top
