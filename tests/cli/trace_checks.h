// What every trace must do on the library.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <string>

#include "replay/library_allocator.h"
#include "replay/replay.h"

namespace vram::test {

inline std::string as_test_name(std::string text) {
  std::ranges::replace(text, '-', '_');
  return text;
}

inline void expect_clean_replay(const Trace& trace, const replay::AllocatorFactory& allocator,
                                const replay::GpuChoice& gpu) {
  const replay::Outcome outcome = replay::replay(trace, allocator, {.gpu = gpu});
  EXPECT_TRUE(outcome.completed) << outcome.refusal;
  EXPECT_EQ(outcome.finding_count, 0U) << testing::PrintToString(outcome.findings);
  if (!outcome.completed) return;
  EXPECT_GE(outcome.judged_accesses, trace.rows.size() / 2);
  EXPECT_GE(outcome.costs.peak_physical_bytes, trace.peak_requested_bytes);
}

inline void expect_clean_at_both_lags(
    const Trace& trace, const std::string& settings, uint64_t capacity = kTiB,
    replay::StreamNaming naming = replay::StreamNaming::kRegistered) {
  for (const uint64_t lag : {0U, 200U}) {
    SCOPED_TRACE(settings + " at lag " + std::to_string(lag));
    expect_clean_replay(trace, replay::library_allocator(naming, settings),
                        {.capacity = capacity, .lag = lag});
  }
}

inline void expect_clean_on_every_backend(const Trace& trace) {
  for (const char* settings : {"backend:vmm", "backend:malloc", "backend:async"}) {
    expect_clean_at_both_lags(trace, settings);
  }
}

inline uint64_t three_percent_over_peak(const Trace& trace) {
  return trace.peak_requested_bytes + trace.peak_requested_bytes * 3 / 100;
}

}  // namespace vram::test
