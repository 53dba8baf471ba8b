#include "report/line_reader.h"

#include <zlib.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <filesystem>
#include <system_error>

#include "base/size_text.h"
#include "report/trace.h"

namespace vram {
namespace {

using namespace std::string_view_literals;

constexpr unsigned kChunkBytes = 64 * kKiB;  // even, so that no chunk splits a UTF-16 unit
constexpr size_t kLongestLine = kMiB;
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

void refuse_other_formats(std::string_view start) {
  constexpr std::array<std::pair<std::string_view, const char*>, 8> kFormats = {{
      {"PK\x03\x04", "a zip archive or a workbook; unpack it, or save it as CSV"},
      {"\xD0\xCF\x11\xE0", "an Excel workbook; save it as CSV"},
      {"\x28\xB5\x2F\xFD", "compressed with zstd; unpack it, or use gzip"},
      {"\xFD\x37zXZ", "compressed with xz; unpack it, or use gzip"},
      {"BZh91AY", "compressed with bzip2; unpack it, or use gzip"},
      {"\x1F\x8B", "gzipped twice, or cut short; unpack it"},
      {"\xFF\xFE\0\0"sv, "UTF-32 text; save it as UTF-8"},
      {"\0\0\xFE\xFF"sv, "UTF-32 text; save it as UTF-8"},
  }};
  for (const auto& [magic, what] : kFormats) {
    if (start.starts_with(magic)) throw TraceError(std::string("this file is ") + what);
  }
}

// Characters beyond 16 bits become question marks: they can only be in comments and titles.
void append_utf16(std::string& text, std::string_view units, bool big_endian) {
  if (units.size() % 2 != 0) throw TraceError("the UTF-16 text ends in the middle of a character");
  const auto put = [&text](unsigned byte) { text.push_back(static_cast<char>(byte)); };
  for (size_t i = 0; i < units.size(); i += 2) {
    const unsigned first = static_cast<unsigned char>(units[i]);
    const unsigned second = static_cast<unsigned char>(units[i + 1]);
    const unsigned code = big_endian ? first << 8 | second : second << 8 | first;
    if (code < 0x80) {
      put(code);
    } else if (code < 0x800) {
      put(0xC0 | code >> 6);
      put(0x80 | (code & 0x3F));
    } else if (code >= 0xD800 && code < 0xE000) {
      put('?');
    } else {
      put(0xE0 | code >> 12);
      put(0x80 | (code >> 6 & 0x3F));
      put(0x80 | (code & 0x3F));
    }
  }
}

}  // namespace

void LineReader::Closer::operator()(gzFile_s* file) const { gzclose(file); }

LineReader::LineReader(const std::string& path) {
  std::error_code ignored;
  if (std::filesystem::is_directory(path, ignored)) {
    throw TraceError("this is a directory; name a trace file in it");
  }
  file_.reset(gzopen(path.c_str(), "rbe"));
  if (!file_) throw TraceError("cannot open it: " + std::generic_category().message(errno));
  if (!refill()) throw TraceError("the file is empty");
}

std::optional<std::string_view> LineReader::next() {
  ++line_number_;
  if (after_carriage_return_ && (position_ < text_.size() || refill()) &&
      text_[position_] == '\n') {
    ++position_;
  }
  size_t length = 0;
  for (;; ++length) {
    if (position_ + length == text_.size() && !refill()) break;
    const char c = text_[position_ + length];
    if (c == '\n' || c == '\r') break;
    if (c == '\0') throw TraceError("binary data, where a trace is text");
  }
  std::string_view line = std::string_view(text_).substr(position_, length);
  position_ += length;
  const bool has_ending = position_ < text_.size();
  after_carriage_return_ = has_ending && text_[position_] == '\r';
  if (has_ending) {
    ++position_;
  } else if (line.empty() || line == "\x1A") {  // Windows' copy command ends a file with Ctrl-Z
    return std::nullopt;
  }
  // On any line, since joining files leaves their marks in the middle.
  while (line.starts_with(kByteOrderMark)) line.remove_prefix(kByteOrderMark.size());
  return line;
}

LineReader::Encoding LineReader::encoding_of(std::string_view start) {
  refuse_other_formats(start);
  if (start.starts_with("\xFF\xFE")) return Encoding::kUtf16Little;
  if (start.starts_with("\xFE\xFF")) return Encoding::kUtf16Big;
  if (start.size() >= 4 && std::ranges::count(start.substr(0, 4), '\0') == 2) {
    if (start[1] == '\0' && start[3] == '\0') return Encoding::kUtf16Little;
    if (start[0] == '\0' && start[2] == '\0') return Encoding::kUtf16Big;
  }
  return Encoding::kUtf8;
}

std::string LineReader::read_chunk() {
  std::string chunk(kChunkBytes, '\0');
  const int count = gzread(file_.get(), chunk.data(), kChunkBytes);
  int error = Z_OK;
  gzerror(file_.get(), &error);
  if (error == Z_ERRNO) {
    throw TraceError("cannot read it: " + std::generic_category().message(errno));
  }
  if (error == Z_BUF_ERROR) throw TraceError("the gzip data ends early: the file is truncated");
  if (count < 0) throw TraceError("the gzip data is damaged");
  chunk.resize(static_cast<size_t>(count));
  return chunk;
}

// Drops the lines already given, and adds at least one character unless the file has ended.
bool LineReader::refill() {
  text_.erase(0, position_);
  position_ = 0;
  if (text_.size() > kLongestLine) throw TraceError("the line is longer than 1 MiB");
  const std::string chunk = read_chunk();
  if (encoding_ == Encoding::kUnknown) encoding_ = encoding_of(chunk);
  if (encoding_ == Encoding::kUtf8) {
    text_ += chunk;
  } else {
    append_utf16(text_, chunk, encoding_ == Encoding::kUtf16Big);
  }
  return !chunk.empty();
}

}  // namespace vram
