#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

struct gzFile_s;

namespace vram {

// The lines of a text file, read as a stream: plain or gzipped, UTF-8 or UTF-16, with any line
// ending. All of that is told from the content. Failures throw TraceError.
class LineReader {
 public:
  explicit LineReader(const std::string& path);

  // UTF-8, without its ending, and valid until the next call. Empty at the end of the file.
  std::optional<std::string_view> next();

  // Of the line that `next` gave or failed on, counting from 1.
  [[nodiscard]] uint64_t line_number() const { return line_number_; }

 private:
  enum class Encoding : uint8_t { kUnknown, kUtf8, kUtf16Little, kUtf16Big };
  struct Closer {
    void operator()(gzFile_s* file) const;
  };

  static Encoding encoding_of(std::string_view start);
  std::string read_chunk();
  bool refill();

  std::unique_ptr<gzFile_s, Closer> file_;
  Encoding encoding_ = Encoding::kUnknown;
  std::string text_;
  size_t position_ = 0;
  uint64_t line_number_ = 0;
  bool after_carriage_return_ = false;
};

}  // namespace vram
