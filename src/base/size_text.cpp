#include "base/size_text.h"

#include <array>
#include <charconv>

#include "base/format.h"
#include "base/text.h"

namespace vram {
namespace {

constexpr std::array<std::string_view, 7> kUnits = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};

struct Quantity {
  long double number;  // exact for every 64-bit integer
  std::string unit;
};

std::optional<Quantity> parse_quantity(std::string_view text) {
  text = trimmed(text);
  const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789."));
  const char* end = digits.data() + digits.size();
  long double number = 0;
  const auto [stop, error] = std::from_chars(digits.data(), end, number, std::chars_format::fixed);
  if (error != std::errc() || stop != end) return std::nullopt;
  return Quantity{number, lowered(trimmed(text.substr(digits.size())))};
}

std::optional<uint64_t> unit_bytes(std::string_view unit) {
  if (unit.empty() || unit == "b" || unit == "byte" || unit == "bytes") return 1;
  const size_t power = std::string_view("kmgtp").find(unit.front());
  const std::string_view rest = unit.substr(1);
  const bool known_ending = rest.empty() || rest == "b" || rest == "i" || rest == "ib";
  if (power == std::string_view::npos || !known_ending) return std::nullopt;
  return kKiB << (10 * power);
}

}  // namespace

std::optional<uint64_t> parse_size(std::string_view text) {
  const std::optional<Quantity> quantity = parse_quantity(text);
  if (!quantity) return std::nullopt;
  const std::optional<uint64_t> unit = unit_bytes(quantity->unit);
  if (!unit) return std::nullopt;
  const long double bytes = quantity->number * *unit;
  if (bytes >= 0x1p64L) return std::nullopt;
  const auto whole = static_cast<uint64_t>(bytes);
  // "0.8" is a share or a forgotten unit, never a count of bytes.
  if (*unit == 1 && whole != bytes) return std::nullopt;
  return whole;
}

std::optional<double> parse_percentage(std::string_view text) {
  const std::optional<Quantity> quantity = parse_quantity(text);
  if (!quantity || quantity->unit != "%" || quantity->number > 100) return std::nullopt;
  return static_cast<double>(quantity->number / 100);
}

std::string readable_size(uint64_t bytes) {
  if (bytes < kKiB) return formatted("{} B", bytes);
  auto number = static_cast<double>(bytes);
  size_t unit = 0;
  for (; number >= 1024; ++unit) number /= 1024;
  return formatted("{:.2f} {}", number, kUnits.at(unit));
}

std::string exact_size(uint64_t bytes) {
  size_t unit = 0;
  for (; bytes != 0 && bytes % kKiB == 0 && kUnits.at(unit) != "PiB"; ++unit) bytes /= kKiB;
  return formatted("{}{}", bytes, unit == 0 ? "" : kUnits.at(unit));
}

}  // namespace vram
