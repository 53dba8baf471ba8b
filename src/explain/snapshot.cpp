// Blocks and history, in the shape of PyTorch's memory snapshots.

#include <algorithm>
#include <span>
#include <unordered_set>

#include "allocator/registry.h"
#include "allocator/survey.h"
#include "base/format.h"
#include "explain/escape.h"
#include "explain/formats.h"
#include "explain/notes.h"
#include "explain/process.h"

namespace vram::explain {
namespace {

struct Moment {
  std::map<int, std::vector<SurveyedBlock>> blocks;  // by device
  KnownBlocks known;
  std::deque<Event> history;
  uint64_t time_us = 0;
};

// The allocator and the ledger cannot be locked together, so look again if an event came between.
Moment take_moment() {
  constexpr int kMostTries = 3;
  Moment moment;
  for (int tries = 1; moment.time_us == 0 && tries <= kMostTries; ++tries) {
    uint64_t events = 0;
    with_ledger([&](const Ledger& ledger) { events = ledger.event_count(); });
    for (const DeviceInUse& device : devices_in_use()) {
      moment.blocks[device.ordinal] =
          device.device != nullptr ? survey(*device.device) : std::vector<SurveyedBlock>();
    }
    with_ledger([&](const Ledger& ledger) {
      if (ledger.event_count() != events && tries < kMostTries) return;
      moment.known = ledger.blocks();
      moment.history = ledger.history();
      moment.time_us = ledger.now_us();
    });
  }
  // What the preload only saw is an allocation of the driver's, and so a segment of its own.
  for (const auto& [address, block] : moment.known) {
    if (block.is_served) continue;
    moment.blocks[block.device].push_back({address, block.bytes, block.bytes, nullptr, nullptr,
                                           BlockState::kLive, Arena::kLarge, 0, true});
  }
  return moment;
}

// Address ranges, from start to end.
using Ranges = std::vector<std::pair<uint64_t, uint64_t>>;

Ranges merged(Ranges ranges) {
  std::ranges::sort(ranges);
  Ranges result;
  for (const auto& [start, end] : ranges) {
    if (result.empty() || start > result.back().second) result.emplace_back(start, end);
    result.back().second = std::max(result.back().second, end);
  }
  return result;
}

// Both must be merged.
Ranges without(const Ranges& ranges, const Ranges& holes) {
  Ranges result;
  auto hole = holes.begin();
  for (auto [start, end] : ranges) {
    while (start < end) {
      while (hole != holes.end() && hole->second <= start) ++hole;
      const uint64_t stop = hole != holes.end() ? std::min(end, hole->first) : end;
      if (start < stop) result.emplace_back(start, stop);
      start = stop < end ? hole->second : end;
    }
  }
  return result;
}

std::string stream_members(uint64_t stream) {
  return stream == kNoStream ? R"("stream":0,"unordered":true)"
                             : formatted(R"("stream":{})", stream);
}

class SnapshotWriter {
 public:
  SnapshotWriter(TextSink out, const Failure* failure) : out_(out), failure_(failure) {}

  void write() {
    if (failure_ != nullptr) add_failure();
    out_(formatted(R"({{{},"recorded_by":"vramalloc {}","segments":[)", identity_json(),
                   vram_version()));
    for (const auto& [device, blocks] : moment_.blocks) {
      for (auto first = blocks.begin(); first != blocks.end();) {
        const auto next = std::find_if(first + 1, blocks.end(),
                                       [](const SurveyedBlock& one) { return one.starts_range; });
        write_segment(device, {first, next});
        first = next;
      }
    }
    out_(R"(],"device_traces":[)");
    const int last_device = moment_.blocks.empty() ? 0 : moment_.blocks.rbegin()->first;
    for (int device = 0; device <= last_device; ++device) {
      out_(device == 0 ? "[" : ",[");
      write_trace(device);
      out_("]");
    }
    out_("]}\n");
  }

 private:
  bool is_the_failure(const Event& event) const {
    return failure_ != nullptr && event.kind == EventKind::kFailure &&
           event.time_us == failure_->event.time_us && event.bytes == failure_->event.bytes;
  }

  // It is in the history only if there is one.
  void add_failure() {
    moment_.blocks.try_emplace(failure_->event.device);
    if (std::ranges::none_of(moment_.history, [&](auto& event) { return is_the_failure(event); })) {
      moment_.history.push_back(failure_->event);
    }
  }

  // Each item of a list, on a line of its own.
  void write_item(const std::string& json) {
    out_(std::exchange(is_first_item_, false) ? "\n" : ",\n");
    out_(json);
  }

  const std::string& frames_json(const CallStack* stack) {
    std::string& json = frames_[stack];
    if (!json.empty()) return json;
    if (stack == nullptr) return json = "[]";
    return json = json_array(stacks_.frames_of(*stack), [](const Frame& frame) {
             return formatted(R"({{"filename":{},"line":{},"name":{}}})", json_string(frame.file),
                              frame.line, json_string(frame.function));
           });
  }

  // The viewer shows user_metadata.
  std::string origin_members(const Tag* tag, const CallStack* stack, std::string note = {}) {
    if (tag != nullptr && note.empty()) note = tag->name;
    std::string json = R"("frames":)" + frames_json(stack);
    if (tag != nullptr) json += R"(,"tag":)" + json_string(tag->name);
    return note.empty() ? json : json + R"(,"user_metadata":)" + json_string(note);
  }

  std::string block_json(const SurveyedBlock& block) {
    const bool is_live = block.state == BlockState::kLive;
    const auto found = is_live ? moment_.known.find(block.address) : moment_.known.end();
    const KnownBlock known = found != moment_.known.end() ? found->second : KnownBlock{.stream = 0};
    const char* state = block.state == BlockState::kPending ? "active_pending_free" : "inactive";
    return formatted(R"({{"address":{},"size":{},"requested_size":{},"state":"{}",{}{}{}{}}})",
                     block.address, block.size, block.requested,
                     is_live ? "active_allocated" : state, origin_members(known.tag, known.stack),
                     known.stream == kNoStream ? R"(,"unordered":true)" : "",
                     (block.flags & VRAM_BLOCK_PAUSED) != 0 ? R"(,"paused":true)" : "",
                     (block.flags & VRAM_BLOCK_SPILLED) != 0 ? R"(,"spilled":true)" : "");
  }

  // A segment here may serve several streams and pools. It is listed under the first.
  void write_segment(int device, std::span<const SurveyedBlock> blocks) {
    uint64_t total = 0;
    uint64_t allocated = 0;
    uint64_t requested = 0;
    uint64_t active = 0;
    size_t pool_number = 0;
    for (const SurveyedBlock& block : blocks) {
      total += block.size;
      requested += block.requested;
      allocated += block.state == BlockState::kLive ? block.size : 0;
      active += block.state != BlockState::kIdle ? block.size : 0;
      if (block.pool == nullptr || pool_number != 0) continue;
      pool_number = pool_numbers_.try_emplace(block.pool, pool_numbers_.size() + 1).first->second;
    }
    const SurveyedBlock& first = blocks.front();
    write_item(formatted(
        R"({{"device":{},"address":{},"total_size":{},"allocated_size":{},"active_size":{},)"
        R"("requested_size":{},"stream":{},"segment_type":"{}","segment_pool_id":[0,{}],)"
        R"("frames":[],"blocks":[)",
        device, first.address, total, allocated, active, requested, stream_number(first.stream),
        first.arena == Arena::kSmall ? "small" : "large", pool_number));
    is_first_item_ = true;
    for (const SurveyedBlock& block : blocks) write_item(block_json(block));
    out_("]}");
  }

  void write_entry(const char* action, const Event& event, const std::string& more = {}) {
    write_item(
        formatted(R"({{"action":"{}","addr":{},"size":{},{},"time_us":{},"reserved_bytes":{},{}}})",
                  action, event.address, event.bytes, stream_members(event.stream), event.time_us,
                  event.reserved_after, more.empty() ? R"("frames":[])" : more));
  }

  void write_event(const Event& event, std::unordered_set<uint64_t>& born_here) {
    if (event.kind == EventKind::kFailure) {
      const bool is_explained = is_the_failure(event);
      return write_entry(
          "oom", event,
          formatted(R"("device_free":{},{})", event.device_free,
                    origin_members(event.tag, event.stack, is_explained ? failure_->message : "")));
    }
    const std::string origin = origin_members(event.tag, event.stack);
    if (event.kind == EventKind::kAlloc) {
      born_here.insert(event.address);
      return write_entry("alloc", event, origin);
    }
    write_entry("free_requested", event, origin);
    write_entry("free_completed", event, born_here.erase(event.address) != 0 ? "" : origin);
  }

  void write_trace(int device) {
    is_first_item_ = true;
    std::unordered_set<uint64_t> born_here;
    Ranges used;
    for (const Event& event : moment_.history) {
      if (event.device != device) continue;
      write_event(event, born_here);
      if (event.address != 0) used.emplace_back(event.address, event.address + event.bytes);
    }
    if (is_first_item_) return;

    const Device* served = used_device(device);
    Event now{.stream = 0, .time_us = moment_.time_us};
    now.reserved_after = served != nullptr ? served->budget.reserved() : 0;
    Ranges mapped;
    for (const SurveyedBlock& block : moment_.blocks[device]) {
      mapped.emplace_back(block.address, block.address + block.size);
    }
    // The viewer goes backwards from the segments, and fails on a block that lies in none.
    for (const auto& [start, end] : without(merged(std::move(used)), merged(std::move(mapped)))) {
      Event unmapping = now;
      unmapping.address = start;
      unmapping.bytes = end - start;
      write_entry("segment_unmap", unmapping);
    }
    write_entry("snapshot", now);
  }

  TextSink out_;
  const Failure* failure_;
  Moment moment_ = take_moment();
  bool is_first_item_ = true;
  StackReader stacks_;
  std::unordered_map<const CallStack*, std::string> frames_;
  std::map<const void*, size_t> pool_numbers_;
};

}  // namespace

void write_snapshot(TextSink out, const Failure* failure) { SnapshotWriter(out, failure).write(); }

}  // namespace vram::explain
