#include "report/trace.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <iterator>
#include <optional>
#include <string_view>

#include "base/text.h"
#include "report/cell_number.h"
#include "report/csv_record.h"
#include "report/line_reader.h"
#include "report/trace_builder.h"

namespace vram {
namespace {

constexpr std::string_view kFormatVersion = "1";
constexpr std::string_view kHeaderAdvice = "the header op,id,bytes,stream";
constexpr int kMostTitleLines = 100;
constexpr int kMostLinesInARecord = 100;

enum Column : uint8_t { kOp, kId, kBytes, kStream, kColumnCount };
constexpr std::array<std::string_view, kColumnCount> kColumnNames = {"op", "id", "bytes", "stream"};

struct Header {
  char delimiter;
  size_t width;
  std::array<size_t, kColumnCount> places;
};

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

// A spreadsheet may have quoted the comment, and padded it with empty cells.
bool skip_comment(std::string_view line) {
  line = without_padding(line);
  if (line.starts_with('"')) line.remove_prefix(1);
  if (!line.starts_with('#')) return false;
  constexpr std::string_view kKey = "vramalloc-trace:";
  const std::string comment = lowered(trimmed(line.substr(1)));
  if (!comment.starts_with(kKey)) return true;
  std::string_view version = trimmed(std::string_view(comment).substr(kKey.size()));
  version = trimmed(version.substr(0, version.find_first_of("\",;|\t")));
  if (version != kFormatVersion) {
    throw TraceError("the trace has format version " + in_quotes(version) +
                     ", and this vramalloc reads only version 1; use a newer vramalloc");
  }
  return true;
}

// Nothing for a title. A line that is nearly a header, or is already a row, is an error.
std::optional<Header> parse_header(std::string_view line) {
  CsvRecord record;
  for (const char delimiter : {',', ';', '\t', '|'}) {
    record.split(line, delimiter);
    std::vector<std::string> names;
    for (size_t i = 0; i < record.size(); ++i) names.push_back(lowered(record[i]));
    if (names.size() > 1 && is_one_of(names[0], {"alloc", "free", "use", "sync"})) {
      throw TraceError("a row comes before " + std::string(kHeaderAdvice));
    }
    const auto times_named = [&](std::string_view name) { return std::ranges::count(names, name); };
    if (std::ranges::count_if(kColumnNames, times_named) < 2) continue;
    Header header{delimiter, names.size(), {}};
    for (size_t column = 0; column < kColumnCount; ++column) {
      const std::string_view name = kColumnNames.at(column);
      if (times_named(name) != 1) {
        throw TraceError(std::string("the header ") + (times_named(name) ? "repeats" : "lacks") +
                         " the column " + in_quotes(name));
      }
      header.places.at(column) =
          static_cast<size_t>(std::ranges::find(names, name) - names.begin());
    }
    return header;
  }
  return std::nullopt;
}

std::optional<Header> find_header(LineReader& lines) {
  for (int titles = 0; titles < kMostTitleLines;) {
    const std::optional<std::string_view> line = lines.next();
    if (!line) break;
    if (trimmed(*line).empty() || skip_comment(*line)) continue;
    if (std::optional<Header> header = parse_header(*line)) return header;
    ++titles;
  }
  return std::nullopt;
}

class RowReader {
 public:
  RowReader(LineReader& lines, const Header& header)
      : lines_(lines), header_(header), numbers_(header.delimiter) {}

  Trace read_all() && {
    while (const std::optional<std::string_view> line = lines_.next()) {
      if (skip_comment(*line)) continue;
      builder_.at_line(lines_.line_number());
      if (!record_.split(*line, header_.delimiter)) join_lines(std::string(*line));
      if (record_.size() != 0) add_row();
    }
    return std::move(builder_).finish();
  }

 private:
  void join_lines(std::string text) {
    const uint64_t first = lines_.line_number();
    for (int joined = 1; joined < kMostLinesInARecord; ++joined) {
      const std::optional<std::string_view> line = lines_.next();
      if (!line) break;
      if (record_.split(text.append("\n").append(*line), header_.delimiter)) return;
    }
    throw TraceError("the quote that opens on line " + std::to_string(first) + " is not closed");
  }

  void add_row() {
    // Else "alloc,1,4,096,0" would be 4 bytes on stream 96.
    if (record_.size() > header_.width) {
      throw TraceError("the row has " + std::to_string(record_.size()) + " cells, but the header " +
                       std::to_string(header_.width));
    }
    const std::string op = lowered(needed(kOp));
    if (op == "alloc") {
      const std::string block = id();
      const uint64_t bytes = number(kBytes);
      builder_.alloc(block, bytes, number(kStream));
    } else if (op == "free") {
      const std::string block = id();
      builder_.free(block, number(kStream));
    } else if (op == "use") {
      const std::string block = id();
      builder_.use(block, number(kStream));
    } else if (op == "sync" && cell(kStream).empty()) {
      builder_.sync_device();
    } else if (op == "sync") {
      builder_.sync_stream(number(kStream));
    } else if (op == "step") {
      builder_.step();
    } else if (op != "op" || lowered(cell(kId)) != "id") {  // joined files repeat the header
      throw TraceError("unknown op " + in_quotes(cell(kOp)) +
                       ": expected alloc, free, use, sync or step");
    }
  }

  // R, pandas and databases write a word where a cell was empty.
  [[nodiscard]] std::string_view cell(Column column) const {
    const std::string_view text = record_[header_.places.at(column)];
    const bool absent = is_one_of(text, {"NA", "N/A", "NaN", "nan", "NULL", "null", "None", "-"});
    return absent ? std::string_view() : text;
  }

  [[nodiscard]] std::string_view needed(Column column) const {
    const std::string_view text = cell(column);
    if (text.empty()) throw TraceError("the row has no " + std::string(kColumnNames.at(column)));
    return text;
  }

  uint64_t number(Column column) { return numbers_.read(needed(column), kColumnNames.at(column)); }

  // A name, or a number however it is spelled.
  std::string id() {
    const std::string_view text = needed(kId);
    const auto first = static_cast<unsigned char>(text.front());
    const bool is_name = std::isalpha(first) != 0 || first >= 0x80;
    return is_name ? std::string(text) : std::to_string(number(kId));
  }

  LineReader& lines_;
  Header header_;
  CellNumbers numbers_;
  CsvRecord record_;
  TraceBuilder builder_;
};

}  // namespace

uint64_t Trace::line_of(size_t row) const {
  const LineRun& run = *std::prev(std::ranges::upper_bound(line_runs, row, {}, &LineRun::row));
  return run.line + (row - run.row);
}

Trace read_trace(const std::string& path) {
  std::optional<LineReader> lines;
  std::optional<Trace> trace;
  try {
    lines.emplace(path);
    if (const std::optional<Header> header = find_header(*lines)) {
      trace = RowReader(*lines, *header).read_all();
    }
  } catch (const TraceError& error) {
    const std::string line = lines ? ", line " + std::to_string(lines->line_number()) : "";
    throw TraceError(in_quotes(path) + line + ": " + error.what());
  }
  if (!trace) {
    throw TraceError(in_quotes(path) + ": not a trace: line 1, or a line soon after it, must be " +
                     std::string(kHeaderAdvice));
  }
  if (trace->rows.empty()) throw TraceError(in_quotes(path) + ": no rows follow the header");
  trace->rows.shrink_to_fit();
  return std::move(*trace);
}

}  // namespace vram
