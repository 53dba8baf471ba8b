// The compiled parts of Abseil stay out of the library, so that it needs only glibc.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

namespace vram {

inline std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpace) - first + 1);
}

inline std::string lowered(std::string_view text) {
  std::string result(text);
  for (char& c : result) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return result;
}

// A user's text in quotes, with control characters made harmless for a terminal.
inline std::string in_quotes(std::string_view text) {
  constexpr size_t kLongest = 200;
  std::string result(text.substr(0, kLongest));
  std::replace_if(
      result.begin(), result.end(), [](unsigned char c) { return c < 0x20 || c == 0x7f; }, '?');
  return "'" + result + (text.size() > kLongest ? "...'" : "'");
}

}  // namespace vram
