#include "api/support/fixture.h"

namespace vram::test {
namespace {

VRAM_TEST_SUITE(Cache, backend_variants());

TEST_P(Cache, ATinyBlockKeepsOnlyOnePageAfterATrim) {
  start("capacity:1GiB,bytes:off");
  const Stream stream = new_stream();
  use_briefly(512 * kMiB, stream);
  allocate(32, stream);
  trim(0);
  EXPECT_LE(stats().reserved.current, kPage);
  EXPECT_EQ(driver_free_bytes(), kGiB - stats().reserved.current);
}

TEST_P(Cache, TrimWaitsForTheWorkThatFreedBlocksAwait) {
  start();
  const Stream a = new_stream();
  const Stream b = new_stream();
  const Block shared = allocate(16 * kMiB, a);
  order(a, b);
  record_use(shared, b);
  verify(shared, b);
  release(shared, a);
  use_briefly(4 * kKiB, b);
  trim(0);
  EXPECT_EQ(stats().reserved.current, 0U);
  EXPECT_EQ(sim_counts().physical_bytes, 0U);
}

TEST_P(Cache, TrimKeepsWhatItIsAskedToKeep) {
  start();
  const Stream stream = new_stream();
  const Block live = allocate(32 * kMiB, stream);
  release(allocate_many(4, 32 * kMiB, stream), stream);
  const uint64_t reserved = stats().reserved.current;
  trim(0, SIZE_MAX);
  EXPECT_EQ(stats().reserved.current, reserved);
  trim(0, 64 * kMiB);
  EXPECT_LE(stats().cached.current, 64 * kMiB);
  EXPECT_GE(stats().cached.current, 32 * kMiB);
  release(live, stream);
}

TEST_P(Cache, OnlyPinnedBytesSurviveATrim) {
  start();
  const Stream stream = new_stream();
  std::vector<Block> live = release_every_other(allocate_many(20, 3 * kMiB, stream), stream);
  for (const Block& block : release_every_other(allocate_many(50, 100 * kKiB, stream), stream)) {
    live.push_back(block);
  }
  trim(0);
  const vram_stats after = stats();
  EXPECT_GT(after.pinned.current, 0U);
  EXPECT_EQ(after.cached.current, after.pinned.current);
  release(live, stream);
  require_nothing_leaks();
}

TEST_P(Cache, TrimmingBeforeFirstUseStartsNothing) {
  start_cold();
  trim(VRAM_ALL_DEVICES);
  trim(0);
  ok(vram_reset_peaks(VRAM_ALL_DEVICES));
  EXPECT_EQ(sim_counts().live_contexts, 0U);
}

TEST_P(Cache, ReservedMemoryServesAnyStreamWithoutTheDriver) {
  start();
  const Stream a = new_stream();
  const Stream b = new_stream();
  ok(vram_reserve(0, 64 * kMiB));
  EXPECT_GE(stats().cached.current, 64 * kMiB);
  EXPECT_EQ(stats().requested.peak, 0U);
  const vramsim_counts before = sim_counts();
  ok(vram_reserve(0, 64 * kMiB));
  allocate(32 * kMiB, a);
  allocate(32 * kMiB, b);
  EXPECT_EQ(sim_counts().memory_calls, before.memory_calls);
  EXPECT_EQ(sim_counts().stream_waits, before.stream_waits);
}

TEST_P(Cache, ReservingMoreThanFitsFailsAndKeepsTheLimit) {
  start("", "limit:64MiB");
  EXPECT_TRUE(refused(vram_reserve(0, 66 * kMiB), VRAM_ERROR_OUT_OF_MEMORY));
  ok(vram_reserve(0, 0));
  ok(vram_reserve(0, 64 * kMiB));
  EXPECT_EQ(stats().reserved.peak, 64 * kMiB);
  require_nothing_leaks();
}

TEST_P(Cache, SwitchedOffEveryBlockIsItsOwnDriverAllocationFreedAtOnce) {
  start("", "cache:off");
  const Stream stream = new_stream();
  std::vector<Block> blocks;
  for (const size_t bytes : {size_t{1000}, size_t{1000}, 3 * kMiB}) {
    blocks.push_back(allocate(bytes, stream));
    CUdeviceptr base = 0;
    size_t size = 0;
    ok(cuMemGetAddressRange(&base, &size, address(blocks.back().ptr)));
    EXPECT_EQ(base, address(blocks.back().ptr));
    EXPECT_GE(size, bytes);
    EXPECT_EQ(sim_counts().live_handles, blocks.size());
  }
  release(blocks, stream);
  EXPECT_EQ(sim_counts().live_handles, 0U);
  EXPECT_EQ(stats().reserved.current, 0U);
  EXPECT_EQ(stats().hits, 0U);
}

TEST_P(Cache, SwitchedOffAFreeStillRespectsOtherStreamsAndGraphs) {
  start("", "cache:off");
  const Stream a = new_stream();
  const Stream b = new_stream();
  const Block shared = allocate(4 * kMiB, a);
  order(a, b);
  record_use(shared, b);
  verify(shared, b);
  release(shared, a);
  begin_capture(a);
  use_briefly(4 * kMiB, a);
  CUgraphExec executable = end_capture_as_executable(a);
  use_briefly(4 * kMiB, b);
  launch(executable, a);
  ok(cuGraphExecDestroy(executable));
  require_nothing_leaks();
}

}  // namespace
}  // namespace vram::test
