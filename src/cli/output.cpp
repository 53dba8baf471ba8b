#include "cli/output.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <iomanip>
#include <iostream>
#include <nlohmann/json.hpp>

namespace vram::cli {
namespace {

constexpr int kLabelWidth = 24;
constexpr std::chrono::milliseconds kQuietStart{500};
const auto kStarted = std::chrono::steady_clock::now();

// File names and settings may hold a terminal's control sequences.
std::string harmless(std::string_view text) {
  std::string result(text);
  std::ranges::replace_if(
      result, [](unsigned char c) { return (c < 0x20 && c != '\n') || c == 0x7f; }, '?');
  return result;
}

}  // namespace

void print_json(const Json& json) {
  std::cout << json.dump(2, ' ', true, Json::error_handler_t::replace) << '\n';
}

void print_row(std::string_view label, std::string_view value) {
  std::cout << std::left << std::setw(kLabelWidth) << label << harmless(value) << '\n';
}

void print_error(std::string_view message) {
  show_progress("");
  std::cerr << "vramalloc: " << harmless(message) << '\n';
}

void show_progress(std::string_view text) {
  if (isatty(STDERR_FILENO) == 0 || std::chrono::steady_clock::now() - kStarted < kQuietStart)
    return;
  std::cerr << "\r\x1b[K" + std::string(text);
}

}  // namespace vram::cli
