#include "report/input.h"

#include <zlib.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <filesystem>
#include <system_error>
#include <utility>

#include "report/limits.h"

namespace vram {
namespace {

using namespace std::string_view_literals;

constexpr unsigned kChunkBytes = 64 * kKiB;  // even, so that no chunk splits a UTF-16 unit
constexpr uint64_t kBytesPerProgress = 4 * kMiB;

void refuse_past_size_limit(uint64_t bytes) {
  if (bytes <= limits::kFileBytes) return;
  throw TraceError("it holds more than the limit of " + exact_size(limits::kFileBytes));
}

void refuse_other_formats(std::string_view start) {
  constexpr std::array<std::pair<std::string_view, const char*>, 8> kFormats = {{
      {"PK\x03\x04",
       "a zip archive, a workbook or the work of torch.save; unpack it, or save it as CSV"},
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

// Characters beyond 16 bits become question marks.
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

void Input::Closer::operator()(gzFile_s* file) const { gzclose(file); }

Input::Input(const std::string& path, std::function<void(double)> progress)
    : progress_(std::move(progress)) {
  std::error_code error;
  if (std::filesystem::is_directory(path, error)) {
    throw TraceError("this is a directory; name a trace file in it");
  }
  if (const uint64_t bytes = std::filesystem::file_size(path, error); !error) file_bytes_ = bytes;
  refuse_past_size_limit(file_bytes_);
  file_.reset(gzopen(path.c_str(), "rbe"));
  if (!file_) throw TraceError("cannot open it: " + std::generic_category().message(errno));
  read_chunk();
  if (chunk_.empty()) throw TraceError("the file is empty");
  encoding_ = encoding_of(chunk_);
  decode_chunk();
  if (chunk_.starts_with(kByteOrderMark)) chunk_.erase(0, kByteOrderMark.size());
  if (chunk_.empty()) throw TraceError("the file is empty");
}

std::string_view Input::next() {
  if (std::exchange(has_begun_, true)) {
    read_chunk();
    decode_chunk();
  }
  return chunk_;
}

Input::Encoding Input::encoding_of(std::string_view start) {
  refuse_other_formats(start);
  if (start.starts_with("\xFF\xFE")) return Encoding::kUtf16Little;
  if (start.starts_with("\xFE\xFF")) return Encoding::kUtf16Big;
  if (start.size() >= 4 && std::ranges::count(start.substr(0, 4), '\0') == 2) {
    if (start[1] == '\0' && start[3] == '\0') return Encoding::kUtf16Little;
    if (start[0] == '\0' && start[2] == '\0') return Encoding::kUtf16Big;
  }
  return Encoding::kBytes;
}

void Input::decode_chunk() {
  if (encoding_ == Encoding::kBytes) return;
  append_utf16(chunk_, std::exchange(chunk_, {}), encoding_ == Encoding::kUtf16Big);
}

void Input::read_chunk() {
  chunk_.resize(kChunkBytes);
  const int count = gzread(file_.get(), chunk_.data(), kChunkBytes);
  int error = Z_OK;
  gzerror(file_.get(), &error);
  if (error == Z_ERRNO) {
    throw TraceError("cannot read it: " + std::generic_category().message(errno));
  }
  const z_off_t packed = gzoffset(file_.get());  // negative for a pipe
  const auto where = [&] { return packed < 0 ? "" : " near byte " + std::to_string(packed); };
  if (error == Z_BUF_ERROR) {
    throw TraceError("the gzip data ends early" + where() + ": the file is truncated");
  }
  if (count < 0) throw TraceError("the gzip data is damaged" + where());
  chunk_.resize(static_cast<size_t>(count));
  unpacked_bytes_ += chunk_.size();
  refuse_past_size_limit(unpacked_bytes_);
  if (packed <= 0) return;
  if (unpacked_bytes_ > limits::kGzipRatioAppliesFrom &&
      unpacked_bytes_ / limits::kGzipRatio > static_cast<uint64_t>(packed)) {
    throw TraceError("the gzip data expands more than the limit of " +
                     std::to_string(limits::kGzipRatio) +
                     " times; if you trust the file, unpack it first");
  }
  if (progress_ && file_bytes_ != 0 && unpacked_bytes_ % kBytesPerProgress == 0) {
    progress_(static_cast<double>(packed) / static_cast<double>(file_bytes_));
  }
}

}  // namespace vram
