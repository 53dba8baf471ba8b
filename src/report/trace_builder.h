#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

#include "report/trace.h"

namespace vram {

// Makes a Trace row by row, from any ids and stream numbers. A row that breaks a rule throws
// TraceError.
class TraceBuilder {
 public:
  // Sets the line of the next row. By default it follows the last row's.
  void at_line(uint64_t line) { line_ = line; }

  void alloc(const std::string& id, uint64_t bytes, uint64_t stream);
  void free(const std::string& id, uint64_t stream);
  void use(const std::string& id, uint64_t stream);
  void sync_stream(uint64_t stream);
  void sync_device();
  void step();

  Trace finish() && { return std::move(trace_); }

 private:
  struct LiveBlock {
    uint64_t bytes;
    uint64_t line;
    uint32_t slot;
  };
  using LiveBlocks = std::unordered_map<std::string, LiveBlock>;

  LiveBlocks::iterator find_live(const std::string& id, const char* op);
  uint16_t stream_index(uint64_t stream);
  void add(const TraceRow& row);

  Trace trace_;
  LiveBlocks live_;
  std::vector<uint32_t> idle_slots_;
  std::unordered_map<uint64_t, uint16_t> streams_;
  uint64_t live_bytes_ = 0;
  uint64_t line_ = 1;
};

}  // namespace vram
