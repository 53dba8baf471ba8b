#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

#include "report/trace.h"

namespace vram {

struct Origin {
  uint64_t address = 0;
  uint32_t holder = Holder::kUnnamedId;
};

// A file's device number. Throws TraceError past the limit.
int device_number(uint64_t number);

// Makes a Trace row by row, from any ids and stream numbers. A row that breaks a rule throws
// TraceError.
class TraceBuilder {
 public:
  static constexpr uint64_t kNoStream = UINT64_MAX;

  // Sets the line of the next row. By default it follows the last row's.
  void at_line(uint64_t line) { line_ = line; }
  // Sets the time of the next rows, on any clock. It never goes back.
  void at_time(double us);

  void alloc(const std::string& id, uint64_t bytes, uint64_t stream, const Origin& origin = {});
  void free(const std::string& id, uint64_t stream);
  void use(const std::string& id, uint64_t stream);
  void sync_stream(uint64_t stream);
  void sync_device();
  void step();

  // What the recorded allocator holds once the next row is done.
  void reserved(uint64_t bytes);
  void capacity(uint64_t bytes) { trace_.capacity_bytes = bytes; }
  void failure(uint64_t bytes, uint32_t holder, std::optional<uint64_t> device_free);

  [[nodiscard]] bool is_live(const std::string& id) const { return live_.contains(id); }
  [[nodiscard]] size_t row_count() const { return trace_.rows.size(); }

  Trace finish() &&;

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
  std::optional<double> first_time_us_;
  double elapsed_us_ = 0;
};

}  // namespace vram
