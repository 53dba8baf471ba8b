#include "harness/workloads.h"

#include <algorithm>
#include <optional>

#include "harness/random.h"

namespace vram::bench {

Workload one_size(uint64_t bytes) {
  constexpr int kPairs = 10'000;
  Workload workload{.set_up = {{bytes, 0, 0, TraceOp::kAlloc}}, .slot_count = 1};
  for (int i = 0; i < kPairs; ++i) {
    workload.loop.push_back({bytes, 0, 0, TraceOp::kFree});
    workload.loop.push_back({bytes, 0, 0, TraceOp::kAlloc});
  }
  return workload;
}

Workload random_sizes(const Churn& churn, uint64_t seed) {
  constexpr uint64_t kSmallest = 256;
  Random random(seed);
  Workload workload{.slot_count = churn.live_blocks, .stream_count = churn.stream + 1U};
  const auto alloc = [&](uint32_t slot) {
    return TraceRow{random.size(kSmallest, churn.size_limit), slot, churn.stream, TraceOp::kAlloc};
  };
  for (uint32_t slot = 0; slot < churn.live_blocks; ++slot) workload.set_up.push_back(alloc(slot));
  for (uint32_t i = 0; i < churn.pairs; ++i) {
    const auto slot = static_cast<uint32_t>(random.below(churn.live_blocks));
    workload.loop.push_back({0, slot, churn.stream, TraceOp::kFree});
    workload.loop.push_back(alloc(slot));
  }
  return workload;
}

Workload repeated(const Trace& trace) {
  Workload workload{.slot_count = trace.slot_count,
                    .stream_count = std::max(trace.stream_count, 1U)};
  std::vector<std::optional<TraceRow>> live(trace.slot_count);
  for (const TraceRow& row : trace.rows) {
    if (row.op == TraceOp::kAlloc) {
      live[row.slot] = row;
    } else if (row.op == TraceOp::kFree) {
      live[row.slot].reset();
    } else if (row.op != TraceOp::kUse) {
      continue;  // no work is queued, so a sync has nothing to wait for
    }
    workload.loop.push_back(row);
  }
  for (const std::optional<TraceRow>& row : live) {
    if (row) workload.loop.push_back({row->bytes, row->slot, row->stream, TraceOp::kFree});
  }
  return workload;
}

}  // namespace vram::bench
