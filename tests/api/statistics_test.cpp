#include <array>
#include <cstring>

#include "api/support/fixture.h"

namespace vram::test {
namespace {

VRAM_TEST_SUITE(Statistics, backend_variants());

TEST_P(Statistics, AnUnusedDeviceReadsAllZeros) {
  start_cold();
  vram_stats figures;
  std::memset(&figures, 0xff, sizeof(figures));
  figures.size = sizeof(figures);
  ok(vram_get_stats(&figures, 0));
  for (const uint64_t word : std::bit_cast<std::array<uint64_t, sizeof(figures) / 8>>(figures)) {
    EXPECT_TRUE(word == 0 || word == sizeof(figures)) << word;
  }
  EXPECT_EQ(sim_counts().live_contexts, 0U);
}

TEST_P(Statistics, GaugesFollowEachCallAndAddUpToTheDriversFigure) {
  start();
  const Stream stream = new_stream();
  const Block small = allocate(1000, stream);
  const Block large = allocate(5 * kMiB + 1, stream);
  const size_t rounded = 1024 + block_info(large.ptr).allocated;
  vram_stats now = stats();
  EXPECT_EQ(now.live_blocks, 2U);
  EXPECT_EQ(now.requested.current, 1000 + 5 * kMiB + 1);
  EXPECT_EQ(now.allocated.current, rounded);
  EXPECT_EQ(now.reserved.current, sim_counts().physical_bytes);
  EXPECT_EQ(now.reserved.current, 256 * kMiB - driver_free_bytes());
  EXPECT_EQ(now.cached.current, now.reserved.current - rounded);

  release({large, small}, stream);
  now = stats();
  EXPECT_EQ(now.requested.current + now.allocated.current + now.pinned.current, 0U);
  EXPECT_EQ(now.cached.current, now.reserved.current);
  EXPECT_EQ(now.requested.peak, 1000 + 5 * kMiB + 1);
  EXPECT_EQ(now.allocated.peak, rounded);
  EXPECT_EQ(now.reserved.peak, sim_counts().peak_physical_bytes);
}

TEST_P(Statistics, PeaksAreCaughtBetweenLooksAndCanBeReset) {
  start();
  const Stream a = registered_stream();
  const Stream b = registered_stream();
  const Block kept = allocate(8 * kMiB, a);
  use_briefly(32 * kMiB, a);
  const Block shared = allocate(16 * kMiB, b);
  order(b, a);
  record_use(shared, a);
  verify(shared, a);
  release(shared, b);
  trim();
  vram_stats now = stats();
  EXPECT_EQ(now.requested.peak, 40 * kMiB) << "the device's peak is not a sum of its streams'";
  EXPECT_EQ(now.pending.peak, 16 * kMiB);
  EXPECT_GE(now.cached.peak, 32 * kMiB);
  EXPECT_EQ(stats(b).requested.peak, 16 * kMiB);

  ok(vram_reset_peaks(0));
  for (const vram_stats& figures : {stats(), stats(a), stats(b)}) {
    for (const vram_gauge& gauge : {figures.requested, figures.allocated, figures.reserved,
                                    figures.cached, figures.pending, figures.pinned}) {
      EXPECT_EQ(gauge.peak, gauge.current);
    }
  }
  EXPECT_EQ(stats().requested.peak, kept.bytes);
}

TEST_P(Statistics, LiveBlocksCountForTheirAllocatingStreamAndFreedOnesForTheFreeing) {
  start();
  const Stream a = new_stream();
  const Stream b = new_stream();
  const std::vector<Block> blocks = allocate_many(2, 32 * kMiB, a);
  order(a, b);
  release(blocks[0], b);
  EXPECT_EQ(stats(a).requested.current, 32 * kMiB);
  EXPECT_EQ(stats(a).requested.peak, 64 * kMiB);
  EXPECT_EQ(stats(a).live_blocks, 1U);
  EXPECT_EQ(stats(a).cached.current, 0U);
  EXPECT_EQ(stats(b).requested.peak, 0U);
  EXPECT_EQ(stats(b).cached.current, 32 * kMiB);
  EXPECT_EQ(stats(b).largest_block, 32 * kMiB);
  EXPECT_EQ(stats(new_stream()).reserved.peak, 0U);
}

TEST_P(Statistics, HitsAndMissesAgreeWithTheDriversCount) {
  start();
  const Stream stream = new_stream();
  use_briefly(512, stream);
  const vram_stats before = stats();
  const uint64_t calls_before = sim_counts().memory_calls;
  uint64_t misses = 0;
  for (size_t i = 0; i < 60; ++i) {
    const uint64_t calls = sim_counts().memory_calls;
    const Block block = allocate((i * 7 % 23 + 1) * 700 * kKiB, stream);
    misses += sim_counts().memory_calls != calls ? 1 : 0;
    if (i % 8 != 0) release(block, stream);
  }
  trim();
  const vram_stats after = stats();
  EXPECT_GT(misses, 3U);
  EXPECT_EQ(after.misses - before.misses, misses);
  EXPECT_EQ(after.hits - before.hits, 60 - misses);
  EXPECT_EQ(after.driver_calls - before.driver_calls, sim_counts().memory_calls - calls_before);
}

TEST_P(Statistics, WaitsAreCountedWhenTheDriverSeesThem) {
  start("capacity:32MiB");
  const Stream a = new_stream();
  const Stream b = new_stream();
  use_briefly(24 * kMiB, a);
  use_briefly(24 * kMiB, b);
  EXPECT_EQ(stats().stream_waits, sim_counts().stream_waits);
  EXPECT_EQ(stats().host_waits, 0U);
  allocate_unordered(24 * kMiB, a);
  EXPECT_GE(stats().host_waits, 1U);
  EXPECT_LE(stats().host_waits, sim_counts().host_syncs);
}

TEST_P(Statistics, TheLargestBlockRespectsTheLimitAndOtherProcesses) {
  start("", "limit:128MiB");
  const Stream stream = new_stream();
  allocate(32 * kMiB, stream);
  EXPECT_EQ(stats().largest_block, 96 * kMiB);
  ASSERT_TRUE(vramsim_set_outside_bytes(0, 192 * kMiB));
  EXPECT_EQ(stats().largest_block, 32 * kMiB);
  use_briefly(32 * kMiB, stream);
  EXPECT_EQ(stats().largest_block, 32 * kMiB);
  EXPECT_EQ(stats().fragmentation, 0.0);
}

TEST_P(Statistics, TheLargestBlockIsOneThatARequestCanHave) {
  start("capacity:2MiB");
  const Stream stream = new_stream();
  const Block large = allocate(kMiB + 4 * kKiB, stream);
  EXPECT_EQ(stats().largest_block, 0U);
  release(large, stream);
  allocate(512, stream);
  EXPECT_EQ(stats().largest_block, kMiB);
}

TEST_P(Statistics, FragmentationIsTheShareOfTheCacheThatOneRequestCannotUse) {
  start("capacity:2MiB");
  const Stream stream = new_stream();
  release_every_other(allocate_many(8, 256 * kKiB, stream), stream);
  const vram_stats now = stats();
  EXPECT_EQ(now.cached.current, kMiB);
  EXPECT_EQ(now.pinned.current, kMiB);
  EXPECT_EQ(now.largest_block, 256 * kKiB);
  EXPECT_DOUBLE_EQ(now.fragmentation, 0.75);
}

}  // namespace
}  // namespace vram::test
