// What NVIDIA's management library says of a card. It is loaded on first use, and need not exist.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace vram::explain {

struct CardProcess {
  int pid = 0;                    // as the driver numbers it: in a container, maybe not as we do
  std::optional<uint64_t> bytes;  // WSL does not say
  std::string name;               // empty if unknown
  bool is_graphics = false;       // the display, or a program that draws
};

struct Card {
  std::string name;
  uint64_t total = 0;
  uint64_t driver_reserve = 0;
  uint64_t free = 0;
  bool has_process_list = false;
  std::vector<CardProcess> processes;  // largest first
};

// Nothing if NVML is missing, or cannot describe the card. Needs no context, and makes no CUDA
// call.
std::optional<Card> read_card(const CUuuid& uuid);

}  // namespace vram::explain
