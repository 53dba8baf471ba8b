#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "sim/driver/range.h"

namespace vramsim {

constexpr uint64_t kNever = UINT64_MAX;
constexpr uint64_t kMaxDevices = 64;  // access rights are bit masks

struct Settings {
  std::vector<uint64_t> capacities{8 * kGiB};  // one per device
  uint64_t lag = kNever;
  uint64_t seed = 0;
  uint64_t granularity = kPage;
  int driver_version = 13000;
  double create_us = 29;
  double large_handle_factor = 1;
  bool bytes = true;
  bool judge = true;
  bool unmap_waits = false;
  bool vmm = true;
  bool pools = true;
  bool peers = true;
  bool strict_exit = true;
};

// Applies "key:value,key:value" to `settings`. Returns "", or a message that names the bad one.
std::string parse_settings(std::string_view text, Settings& settings);

}  // namespace vramsim
