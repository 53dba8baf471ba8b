#include "explain/escape.h"

#include "base/format.h"

namespace vram::explain {
namespace {

struct Character {
  char32_t code = 0;
  size_t length = 0;  // 0 if the bytes are not UTF-8
};

Character first_character(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text.front());
  if (lead < 0x80) return {lead, 1};
  const size_t length = lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : 2;
  if (lead < 0xC2 || lead > 0xF4 || text.size() < length) return {};
  char32_t code = lead & (0x7F >> length);
  for (const unsigned char byte : text.substr(1, length - 1)) {
    if ((byte & 0xC0) != 0x80) return {};
    code = code << 6 | (byte & 0x3F);
  }
  const bool is_overlong = (length == 3 && code < 0x800) || (length == 4 && code < 0x10000);
  const bool is_surrogate = code >= 0xD800 && code < 0xE000;
  return is_overlong || is_surrogate || code > 0x10FFFF ? Character{} : Character{code, length};
}

// With the line separators, and the marks that reorder the text around them.
bool is_control(char32_t code) {
  return code < 0x20 || (code >= 0x7F && code < 0xA0) || (code >= 0x2028 && code <= 0x202E) ||
         (code >= 0x2066 && code <= 0x2069);
}

std::string as_utf8(std::string_view text, bool keeps_controls) {
  std::string result;
  while (!text.empty()) {
    const auto [code, length] = first_character(text);
    const bool is_kept = length != 0 && (keeps_controls || !is_control(code));
    if (is_kept) {
      result += text.substr(0, length);
    } else {
      result += formatted("\\x{:02x}", static_cast<unsigned char>(text.front()));
    }
    text.remove_prefix(is_kept ? length : 1);
  }
  return result;
}

// Puts `escape` before each character that is among `special`.
std::string double_quoted(std::string_view text, std::string_view special, char escape) {
  std::string result = "\"";
  for (const char c : text) {
    if (static_cast<unsigned char>(c) < 0x20) {
      result += formatted("\\u{:04x}", static_cast<int>(c));
      continue;
    }
    if (special.find(c) != std::string_view::npos) result += escape;
    result += c;
  }
  return result + '"';
}

}  // namespace

std::string printable(std::string_view text) { return as_utf8(text, false); }

std::string valid_utf8(std::string_view text) { return as_utf8(text, true); }

std::string json_string(std::string_view text) {
  return double_quoted(valid_utf8(text), "\"\\", '\\');
}

std::string prometheus_label(std::string_view text) {
  // Two tags must not give one label, as a line feed and the four characters \x0a would.
  std::string distinct(text);
  for (size_t at = 0; (at = distinct.find("\\x", at)) != std::string::npos; ++at) {
    distinct.insert(at + 1, "x5c");
  }
  return double_quoted(printable(distinct), "\"\\", '\\');
}

std::string csv_cell(std::string_view text) {
  const std::string cell = printable(text);
  const bool is_plain = cell.find_first_of("\",;|# ") == std::string::npos;
  return is_plain ? cell : double_quoted(cell, "\"", '"');
}

}  // namespace vram::explain
