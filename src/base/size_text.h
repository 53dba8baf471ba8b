// Byte counts as people type and read them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace vram {

inline constexpr uint64_t kKiB = 1024;
inline constexpr uint64_t kMiB = 1024 * kKiB;
inline constexpr uint64_t kGiB = 1024 * kMiB;
inline constexpr uint64_t kTiB = 1024 * kGiB;

constexpr uint64_t round_up(uint64_t value, uint64_t power_of_two) {
  return (value + power_of_two - 1) & ~(power_of_two - 1);
}
constexpr uint64_t round_down(uint64_t value, uint64_t power_of_two) {
  return value & ~(power_of_two - 1);
}
constexpr uint64_t saturating_sub(uint64_t a, uint64_t b) { return a > b ? a - b : 0; }

// Reads "4096", "8GiB", "8 gb", "1.5G" or "512m". Every unit is a power of 1024, as on the box of a
// graphics card.
std::optional<uint64_t> parse_size(std::string_view text);

// Reads "80%" or "12.5 %" as a share from 0 to 1.
std::optional<double> parse_percentage(std::string_view text);

// "1.50 GiB", rounded for reading.
std::string readable_size(uint64_t bytes);

// "1536MiB", which parse_size reads back exactly.
std::string exact_size(uint64_t bytes);

}  // namespace vram
