// While the device has room, a pattern that repeats ends in no memory-changing driver call.

#include "api/support/fixture.h"

namespace vram::test {
namespace {

// Lasting blocks among passing ones, then one block that only their holes together could hold.
void run_step(const Stream& stream, int small_requests) {
  std::vector<Block> lasting;
  std::vector<Block> passing;
  for (int i = 0; i < 6; ++i) {
    passing.push_back(allocate(200 * kMiB, stream));
    lasting.push_back(allocate(150 * kMiB, stream));
  }
  release(passing, stream);
  use_briefly(1100 * kMiB, stream);
  release(lasting, stream);
  use_briefly(2000 * kMiB, stream);
  for (int i = 0; i < small_requests; ++i) use_briefly(4 * kKiB, stream);
}

void expect_silence_after(int steps, int small_requests) {
  const Stream stream = registered_stream();
  run_step(stream, small_requests);
  const uint64_t after_first = sim_counts().memory_calls;
  for (int step = 1; step < steps; ++step) run_step(stream, small_requests);
  const uint64_t settled = sim_counts().memory_calls;
  EXPECT_GT(settled, after_first) << "the pattern must be one that recycles at first";
  for (int step = 0; step < 5; ++step) run_step(stream, small_requests);
  EXPECT_EQ(sim_counts().memory_calls, settled);
}

VRAM_TEST_SUITE(Loop, backend_variants());

TEST_P(Loop, OfLongStepsSettlesWithinNine) {
  start("capacity:80GiB,bytes:off,lag:0");
  expect_silence_after(9, 300);
}

TEST_P(Loop, OfShortStepsSettlesWithinForty) {
  start("capacity:80GiB,bytes:off,lag:0");
  expect_silence_after(40, 0);
}

}  // namespace
}  // namespace vram::test
