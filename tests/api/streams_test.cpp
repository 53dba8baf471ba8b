#include <thread>

#include "api/support/fixture.h"

namespace vram::test {
namespace {

VRAM_TEST_SUITE(Streams, backend_and_stream_variants());

TEST_P(Streams, NewStreamsDoNotEachHoardACache) {
  start("capacity:80GiB,bytes:off");
  for (int round = 0; round < 32; ++round) {
    const Stream a = new_stream();
    const Stream b = new_stream();
    const Block on_a = allocate(kGiB, a);
    const Block on_b = allocate(kGiB, b);
    finish_all_devices();
    release_unread(on_a, a);
    release_unread(on_b, b);
  }
  EXPECT_LE(stats().reserved.peak, 2 * kGiB + 2 * kGiB / 50);
}

TEST_P(Streams, RecordedUsesHoldBlocksWhileTheHostRunsAhead) {
  start("capacity:8GiB,bytes:off", "limit:1GiB");
  const Stream a = new_stream();
  const Stream b = new_stream();
  vramsim_stall(b.raw, 0);
  for (int i = 0; i < 100; ++i) {
    const Block block = allocate(256 * kMiB, a);
    order(a, b);
    record_use(block, b);
    verify(block, b);
    release(block, a);
    if (i == 0) {
      EXPECT_EQ(stats().pending.current, 256 * kMiB);
    }
  }
  vramsim_resume(b.raw);
  finish_all_devices();
  EXPECT_EQ(stats().pending.current, 0U);
  EXPECT_LE(sim_counts().peak_physical_bytes, kGiB);
}

TEST_P(Streams, ARecordedUseCoversWorkQueuedAfterIt) {
  start("capacity:32MiB");
  const Stream a = new_stream();
  const Stream b = new_stream();
  for (const size_t bytes : {4 * kKiB, 24 * kMiB}) {
    const Block block = allocate(bytes, a);
    record_use(block, b);
    finish_all_devices();
    EXPECT_EQ(stats().pending.current, 0U);
    verify(block, b);
    release(block, a);
    churn(a);
    finish(a);
  }
}

TEST_P(Streams, ABlockAwaitsEveryStreamThatUsedIt) {
  start("capacity:32MiB");
  const Stream owner = new_stream();
  const Block block = allocate(24 * kMiB, owner);
  finish(owner);
  std::vector<Stream> users;
  for (int i = 0; i < 9; ++i) {
    users.push_back(new_stream());
    record_use(block, users.back());
    record_use(block, users.back());
    verify(block, users.back());
  }
  release_unread(block, owner);
  for (const size_t user : {8, 0, 1, 2, 7, 6, 5, 3}) {
    finish(users[user]);
    EXPECT_EQ(stats().pending.current, 24 * kMiB);
  }
  churn(owner);
  finish(owner);
}

TEST_P(Streams, RecordingTheFreeingStreamItselfDelaysNothing) {
  start();
  const Stream stream = new_stream();
  const Block block = allocate(8 * kMiB, stream);
  record_use(block, stream);
  release(block, stream);
  EXPECT_EQ(allocate(8 * kMiB, stream).ptr, block.ptr);
}

TEST_P(Streams, ABlockFreedOnAnotherStreamIsNotReusedEarlyByItsFirst) {
  start("capacity:32MiB");
  const Stream a = new_stream();
  const Stream b = new_stream();
  for (const size_t bytes : {4 * kKiB, 24 * kMiB}) {
    const Block block = allocate(bytes, a);
    order(a, b);
    release(block, b);
    churn(a);
    finish(a);
  }
}

TEST_P(Streams, NeighboursFreedOnDifferentStreamsMergeOnlyWithAnOrdering) {
  start("capacity:32MiB");
  const Stream a = new_stream();
  const Stream b = new_stream();
  use_briefly(32 * kMiB, a);
  const std::vector<Block> halves = allocate_many(2, 16 * kMiB, a);
  order(a, b);
  release(halves[0], a);
  release(halves[1], b);
  use_briefly(32 * kMiB, a);
  finish(a);
}

TEST_P(Streams, TheRestOfABorrowedBlockStillAwaitsItsLender) {
  start("capacity:32MiB");
  const Stream lender = new_stream();
  const Stream first = new_stream();
  const Stream second = new_stream();
  use_briefly(32 * kMiB, lender);
  allocate(16 * kMiB, first);
  allocate(16 * kMiB, second);
  finish(second);
}

TEST_P(Streams, AFreeAfterAStreamWasSeenIdleIsNotTakenForFinished) {
  start("capacity:32MiB");
  const Stream a = new_stream();
  const Stream b = new_stream();
  const std::vector<Block> halves = allocate_many(2, 16 * kMiB, a);
  release(halves[0], a);
  finish(a);
  EXPECT_EQ(stats().cached.current, 16 * kMiB);
  release(halves[1], a);
  allocate_many(2, 16 * kMiB, b);
  finish(b);
}

TEST_P(Streams, ANewStreamWithADestroyedOnesHandleDoesNotInheritItsMemory) {
  start("capacity:96MiB,devices:2");
  use_device(1);
  for (const int device : {0, 1}) {
    const Stream old = new_stream(0);
    use_briefly(64 * kMiB, old);
    destroy(old);
    const Stream heir = new_stream(device);
    ASSERT_EQ(heir.raw, old.raw) << "the simulator should hand the handle out again";
    const Block block = allocate(64 * kMiB, heir);
    EXPECT_EQ(block_info(block.ptr).device, device);
    release(block, heir);
    finish(heir);
  }
  require_nothing_leaks();
}

TEST_P(Streams, BlocksOutliveTheStreamThatAllocatedThem) {
  start();
  const Stream gone = new_stream();
  const Stream heir = new_stream();
  const std::vector<Block> blocks = {allocate(4 * kKiB, gone), allocate(8 * kMiB, gone)};
  order(gone, heir);
  destroy(gone);
  churn(heir);
  release(blocks, heir);
  require_nothing_leaks();
}

TEST_P(Streams, ShortLivedStreamsLeaveNoEventsBehind) {
  start("bytes:off");
  const auto use_streams = [](int count) {
    for (int i = 0; i < count; ++i) {
      const Stream stream = new_stream();
      use_briefly(4 * kMiB, stream);
      finish(stream);
      destroy(stream);
    }
  };
  use_streams(200);
  const uint64_t events = sim_counts().live_events;
  use_streams(600);
  EXPECT_LE(sim_counts().live_events, events + 100);
  EXPECT_LE(stats().reserved.peak, 32 * kMiB);
}

VRAM_TEST_SUITE(DefaultStreams, backend_variants());

TEST_P(DefaultStreams, ThePerThreadHandleMeansAnotherStreamOnAnotherThread) {
  start("capacity:2MiB");
  const auto on_a_new_thread = [](bool then_finish) {
    std::thread([&] {
      use_device(0);
      const Stream own = default_stream(CU_STREAM_PER_THREAD);
      release(allocate_many(2, kMiB, own), own);
      if (then_finish) finish(own);
    }).join();
  };
  on_a_new_thread(false);
  on_a_new_thread(true);
  require_nothing_leaks();
}

TEST_P(DefaultStreams, AUseOnAPerThreadStreamIsHonouredOrRefusedWhenAnotherThreadFrees) {
  start("capacity:32MiB");
  const Stream own = default_stream(CU_STREAM_PER_THREAD);
  const Stream other = raw_stream();
  const Block block = allocate(24 * kMiB, other);
  finish(other);
  if (const vram_status status = vram_record_use(block.ptr, own.raw); status != VRAM_OK) {
    EXPECT_TRUE(refused(status, status, "per-thread"));
    return;
  }
  verify(block, own);
  std::thread([&] {
    release(block, other);
    churn(other);
    finish(other);
  }).join();
}

TEST_P(DefaultStreams, NullAndTheLegacyHandleAreOneStream) {
  start();
  const Block first = use_briefly(8 * kMiB, default_stream(nullptr));
  EXPECT_EQ(allocate(8 * kMiB, default_stream(CU_STREAM_LEGACY)).ptr, first.ptr);
}

TEST_P(DefaultStreams, TheLegacyStreamDoesNotOrderNonBlockingOnes) {
  start("capacity:32MiB");
  const Stream legacy = default_stream(nullptr);
  const Stream other = raw_stream();
  use_briefly(24 * kMiB, other);
  use_briefly(24 * kMiB, legacy);
  finish(legacy);
  use_briefly(24 * kMiB, legacy);
  use_briefly(24 * kMiB, other);
  finish(other);
}

VRAM_TEST_SUITE(Registration, backend_variants());

TEST_P(Registration, IsCountedAndGivesTheSameObject) {
  start();
  const Stream stream = registered_stream();
  vram_stream* again = nullptr;
  ok(vram_stream_register(&again, 0, stream.raw));
  EXPECT_EQ(again, stream.registered);
  ok(vram_stream_unregister(again));
  use_briefly(kMiB, stream);
  destroy(stream);
  require_nothing_leaks();
}

TEST_P(Registration, SharesOneCacheWithTheRawHandle) {
  start();
  Stream stream = raw_stream();
  const Stream raw = stream;
  const Block first = use_briefly(8 * kMiB, raw);
  ok(vram_stream_register(&stream.registered, 0, stream.raw));
  EXPECT_EQ(use_briefly(8 * kMiB, stream).ptr, first.ptr);
  ok(vram_stream_unregister(stream.registered));
  EXPECT_EQ(use_briefly(8 * kMiB, raw).ptr, first.ptr);
}

TEST_P(Registration, EndingItDoesNotWaitAndKeepsARecordedUse) {
  start("capacity:32MiB");
  const Stream owner = registered_stream();
  const Stream user = registered_stream();
  const Block block = allocate(24 * kMiB, owner);
  finish(owner);
  record_use(block, user);
  verify(block, user);
  const uint64_t syncs = sim_counts().host_syncs;
  destroy(user);
  EXPECT_EQ(sim_counts().host_syncs, syncs);
  release(block, owner);
  churn(owner);
  finish(owner);
}

TEST_P(Registration, OfTheLegacyStreamWorksFromAThreadWithNoContext) {
  start("capacity:32MiB");
  Stream legacy = default_stream(nullptr);
  ok(vram_stream_register(&legacy.registered, 0, nullptr));
  std::thread([&] {
    use_briefly(24 * kMiB, legacy);
    const Stream other = raw_stream();
    use_briefly(24 * kMiB, other);
    finish(other);
  }).join();
  ok(vram_stream_unregister(legacy.registered));
  require_nothing_leaks();
}

}  // namespace
}  // namespace vram::test
