#include "report/trace_builder.h"

#include <algorithm>
#include <limits>

#include "base/text.h"

namespace vram {

void TraceBuilder::alloc(const std::string& id, uint64_t bytes, uint64_t stream) {
  const uint16_t index = stream_index(stream);
  if (bytes > std::numeric_limits<uint64_t>::max() - live_bytes_) {
    throw TraceError("the live blocks add up to more than 2^64 bytes");
  }
  const auto [block, is_new] = live_.try_emplace(id, LiveBlock{bytes, line_, trace_.slot_count});
  if (!is_new) {
    throw TraceError("duplicate id " + in_quotes(id) + ": the block allocated on line " +
                     std::to_string(block->second.line) + " is still live");
  }
  if (idle_slots_.empty()) {
    ++trace_.slot_count;
  } else {
    block->second.slot = idle_slots_.back();
    idle_slots_.pop_back();
  }
  live_bytes_ += bytes;
  trace_.peak_requested_bytes = std::max(trace_.peak_requested_bytes, live_bytes_);
  add({bytes, block->second.slot, index, TraceOp::kAlloc});
}

void TraceBuilder::free(const std::string& id, uint64_t stream) {
  const auto found = find_live(id, "free");
  const LiveBlock block = found->second;
  add({block.bytes, block.slot, stream_index(stream), TraceOp::kFree});
  live_bytes_ -= block.bytes;
  idle_slots_.push_back(block.slot);
  live_.erase(found);
}

void TraceBuilder::use(const std::string& id, uint64_t stream) {
  add({0, find_live(id, "use")->second.slot, stream_index(stream), TraceOp::kUse});
}

void TraceBuilder::sync_stream(uint64_t stream) {
  add({0, 0, stream_index(stream), TraceOp::kSyncStream});
}

void TraceBuilder::sync_device() { add({0, 0, 0, TraceOp::kSyncDevice}); }

void TraceBuilder::step() { add({0, 0, 0, TraceOp::kStep}); }

TraceBuilder::LiveBlocks::iterator TraceBuilder::find_live(const std::string& id, const char* op) {
  const auto found = live_.find(id);
  if (found == live_.end()) {
    throw TraceError(std::string(op) + " of unknown id " + in_quotes(id) +
                     ": it was never allocated, or is already freed");
  }
  return found;
}

uint16_t TraceBuilder::stream_index(uint64_t stream) {
  if (const auto found = streams_.find(stream); found != streams_.end()) return found->second;
  if (trace_.stream_count > std::numeric_limits<uint16_t>::max()) {
    throw TraceError("more than 65536 streams");
  }
  return streams_[stream] = static_cast<uint16_t>(trace_.stream_count++);
}

void TraceBuilder::add(const TraceRow& row) {
  const size_t index = trace_.rows.size();
  if (index == 0 || trace_.line_of(index - 1) + 1 != line_) {
    trace_.line_runs.push_back({index, line_});
  }
  trace_.rows.push_back(row);
  ++line_;
}

}  // namespace vram
