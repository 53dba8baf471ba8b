// An allocation trace in memory. docs/command.md describes the file.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

namespace vram {

// A trace that cannot be read, or that breaks the format's rules.
class TraceError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

enum class TraceOp : uint8_t { kAlloc, kFree, kUse, kSyncStream, kSyncDevice, kStep };

struct TraceRow {
  uint64_t bytes;   // of the block, in kAlloc and kFree rows
  uint32_t slot;    // stands for the block's id, and is used again once the block is freed
  uint16_t stream;  // numbered from 0 in order of appearance
  TraceOp op;
};

// Every free and use names a live block. TraceBuilder and read_trace make one.
struct Trace {
  // From `row` on, rows are on consecutive lines that start at `line`.
  struct LineRun {
    size_t row;
    uint64_t line;
  };

  std::vector<TraceRow> rows;
  std::vector<LineRun> line_runs;
  uint32_t slot_count = 0;
  uint32_t stream_count = 0;
  uint64_t peak_requested_bytes = 0;

  // The line of the file that holds a row.
  [[nodiscard]] uint64_t line_of(size_t row) const;
};

// Reads a plain or gzipped trace. Throws TraceError, which names the file, the line and the cause.
Trace read_trace(const std::string& path);

}  // namespace vram
