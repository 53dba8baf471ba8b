#include "cli/output.h"

#include <unistd.h>

#include <chrono>
#include <iomanip>
#include <iostream>
#include <nlohmann/json.hpp>

namespace vram::cli {
namespace {

constexpr int kLabelWidth = 24;
constexpr std::chrono::milliseconds kQuietStart{500};
const auto kStarted = std::chrono::steady_clock::now();

}  // namespace

std::string without_controls(std::string_view text) {
  std::string result;
  for (size_t i = 0; i < text.size(); ++i) {
    const auto byte = static_cast<unsigned char>(text[i]);
    const bool is_c1 = byte == 0xC2 && i + 1 < text.size() &&
                       (static_cast<unsigned char>(text[i + 1]) & 0xE0) == 0x80;
    result += (byte < 0x20 && byte != '\n') || byte == 0x7F || is_c1 ? '?' : text[i];
    if (is_c1) ++i;
  }
  return result;
}

void print_json(const Json& json) {
  std::cout << json.dump(2, ' ', true, Json::error_handler_t::replace) << '\n';
}

void print_row(std::string_view label, std::string_view value) {
  std::cout << std::left << std::setw(kLabelWidth) << label << without_controls(value) << '\n';
}

void print_error(std::string_view message) {
  show_progress("");
  std::cerr << "vramalloc: " << without_controls(message) << '\n';
}

void show_progress(std::string_view text) {
  if (isatty(STDERR_FILENO) == 0 || std::chrono::steady_clock::now() - kStarted < kQuietStart)
    return;
  std::cerr << "\r\x1b[K" + std::string(text);
}

}  // namespace vram::cli
