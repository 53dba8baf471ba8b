#pragma once

// What the simulated NVML asks of the simulated driver. The two are built and installed together.

#include <cstdint>

namespace vramsim {

inline constexpr const char* kDeviceName = "Simulated GPU";

// How much the list of a device's processes tells.
enum class ProcessList {
  kFull,
  kForeignIds,  // those of another process namespace, as in a container
  kNoBytes,     // as under WSL
  kEmpty,
};

struct Inventory {
  // Above any real process id.
  static constexpr unsigned kDisplay = 5'000'001;
  static constexpr unsigned kOutsider = 5'000'002;

  struct Holder {
    unsigned process;
    uint64_t bytes;
  };

  bool available = false;
  int devices = 0;
  int driver_version = 0;
  ProcessList process_list = ProcessList::kFull;

  // The rest describes one device.
  unsigned char uuid[16] = {};
  int pci_bus = 0;
  uint64_t total_bytes = 0;
  uint64_t reserved_bytes = 0;
  unsigned holder_count = 0;
  Holder holders[260] = {};  // a card's 256 processes, this one and those two
};

}  // namespace vramsim

extern "C" __attribute__((visibility("default"))) void vramsimp_take_inventory(
    int ordinal, vramsim::Inventory* out);
