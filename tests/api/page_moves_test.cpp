// On vmm, a request fails only when it and the handles that live blocks touch exceed the device.

#include <deque>
#include <set>

#include "api/support/fixture.h"

namespace vram::test {
namespace {

VRAM_TEST_SUITE(PageMoves, vmm_variants());

TEST_P(PageMoves, HolesServeARequestThatNoneOfThemFits) {
  start("capacity:128MiB", "max_handle:2MiB");
  const Stream stream = new_stream();
  const std::vector<Block> live = release_every_other(allocate_many(32, 4 * kMiB, stream), stream);
  EXPECT_EQ(stats().largest_block, 64 * kMiB);
  const Block gathered = allocate(64 * kMiB, stream);
  EXPECT_GT(stats().pages_moved, 0U);
  EXPECT_EQ(stats().host_waits, 0U);
  EXPECT_EQ(sim_counts().device_syncs, 0U);
  for (const Block& block : live) EXPECT_FALSE(overlap(block, gathered));
  release(live, stream);
  release(gathered, stream);
  require_nothing_leaks();
}

TEST_P(PageMoves, TheDefaultHandleSizesFillACheckerboardToo) {
  start("capacity:256MiB");
  const Stream stream = new_stream();
  const std::vector<Block> live = release_every_other(allocate_many(16, 16 * kMiB, stream), stream);
  use_briefly(128 * kMiB, stream);
  release(live, stream);
}

TEST_P(PageMoves, OldAddressesStayMappedUntilQueuedWorkHasUsedThem) {
  start("capacity:64MiB", "max_handle:2MiB");
  const Stream slow = new_stream();
  const Stream quick = new_stream();
  const std::vector<Block> live = release_every_other(allocate_many(16, 4 * kMiB, slow), slow);
  for (int round = 0; round < 3; ++round) {
    use_briefly(32 * kMiB, quick);
    ok(vram_check());
    release(allocate_many(8, 4 * kMiB, slow), slow);
    EXPECT_EQ(stats().reserved.current, 64 * kMiB);
  }
  finish(quick);
  release(live, slow);
  require_nothing_leaks();
}

TEST_P(PageMoves, GatherPagesFromSeveralBusyStreamsAndFromSmallBlocks) {
  start("capacity:96MiB", "max_handle:2MiB");
  const std::vector<Stream> streams = {new_stream(), new_stream(), new_stream()};
  std::vector<Block> blocks;
  for (size_t i = 0; i < 18; ++i) blocks.push_back(allocate(4 * kMiB, streams[i % 3]));
  release(allocate_many(48, 512 * kKiB, streams[0]), streams[0]);
  for (size_t i = 0; i < 18; i += 2) release(blocks[i], streams[i % 3]);
  const Stream taker = new_stream();
  use_briefly(60 * kMiB, taker);
  finish(taker);
  for (size_t i = 1; i < 18; i += 2) release(blocks[i], streams[i % 3]);
  require_nothing_leaks();
}

TEST_P(PageMoves, PagesThatLiveBlocksTouchStayAndEveryOtherOneCanBeHad) {
  start("capacity:72MiB", "max_handle:2MiB");
  const Stream stream = new_stream();
  const std::vector<Block> live = release_every_other(allocate_many(14, 5 * kMiB, stream), stream);
  std::set<CUdeviceptr> touched;
  for (const Block& block : live) {
    for (size_t at = 0; at < block.bytes; at += kMiB) {
      touched.insert((address(block.ptr) + at) / kPage);
    }
  }
  EXPECT_EQ(stats().pinned.current, touched.size() * kPage - stats().allocated.current);
  use_briefly(72 * kMiB - touched.size() * kPage, stream);
  release(live, stream);
}

TEST_P(PageMoves, TheLargestBlockReportedCanBeHadAndAPageMoreCannot) {
  start("capacity:200MiB");
  const Stream stream = new_stream();
  use_briefly(150 * kMiB, stream);
  const std::vector<Block> live = release_every_other(allocate_many(12, 13 * kMiB, stream), stream);
  const size_t largest = stats().largest_block;
  EXPECT_FALSE(try_allocate(largest + kPage, stream));
  use_briefly(largest, stream);
  release(live, stream);
}

TEST_P(PageMoves, AGrowingBufferNeverRunsOutOfAddresses) {
  start("capacity:256MiB,bytes:off", "max_handle:2MiB");
  const Stream stream = new_stream();
  std::deque<Block> pins;
  for (size_t step = 0; step < 300; ++step) {
    const Block buffer = allocate((100 + step % 50 * 2) * kMiB, stream);
    pins.push_back(allocate(kPage, stream));
    release(buffer, stream);
    if (pins.size() > 24) {
      release(pins.front(), stream);
      pins.pop_front();
    }
  }
  EXPECT_EQ(stats().failures, 0U);
}

TEST_P(PageMoves, ARepeatingLoopStopsMovingWhileTheDeviceHasRoom) {
  start("capacity:4GiB,bytes:off,lag:0");
  const Stream stream = new_stream();
  const auto step = [&] {
    const auto live = release_every_other(allocate_many(16, 8 * kMiB, stream), stream);
    use_briefly(64 * kMiB, stream);
    release(live, stream);
  };
  for (int i = 0; i < 50; ++i) step();
  const uint64_t calls = sim_counts().memory_calls;
  for (int i = 0; i < 10; ++i) step();
  EXPECT_EQ(sim_counts().memory_calls, calls);
}

TEST_P(PageMoves, HandleSizesFollowTheOptions) {
  start("", "min_handle:8MiB,max_handle:16MiB");
  const Stream stream = new_stream();
  EXPECT_EQ(device_info().page_bytes, 8 * kMiB);
  allocate(100, stream);
  EXPECT_EQ(sim_counts().physical_bytes, 8 * kMiB);
  allocate(128 * kMiB, stream);
  EXPECT_GE(sim_counts().live_handles, 1U + 128 / 16);
  EXPECT_LE(sim_counts().live_handles, 1U + 128 / 8);
}

using Checkerboard = ApiTest;

TEST_F(Checkerboard, OnMallocIsRefusedWithThePinnedBytesReported) {
  start("capacity:64MiB", "backend:malloc");
  const Stream stream = raw_stream();
  release_every_other(allocate_many(64, kMiB, stream), stream);
  EXPECT_FALSE(try_allocate(16 * kMiB, stream));
  EXPECT_EQ(stats().pinned.current, 32 * kMiB);
  EXPECT_GT(stats().fragmentation, 0.9);
  EXPECT_EQ(stats().pages_moved, 0U);
}

}  // namespace
}  // namespace vram::test
