// Each client is run twice: as it should be, and with one step left out.

#include <random>

#include "sim/support.h"

namespace sim_test {
namespace {

class Judge : public Sim {
 protected:
  // The verdict must not depend on when work happens to run, or on whether bytes are real.
  void expect_caught(const char* kinds, const std::function<void(bool right)>& client) {
    for (const std::string settings : {"", "lag:0", "lag:3,bytes:off,unmap_waits:on"}) {
      for (const bool right : {true, false}) {
        start("devices:2," + settings);
        client(right);
        EXPECT_EQ(findings(), right ? "" : kinds) << "with settings '" << settings << "'";
      }
    }
  }

  // One block on `first`, then another in the same bytes on `second`.
  static void reuse(CUstream first, const std::function<void()>& between, CUstream second) {
    const CUdeviceptr memory = allocate(kPage);
    use(memory, 4096, first);
    between();
    use(memory + 4095, 512, second);
  }
};

TEST_F(Judge, ReuseWithoutAStreamWait) {
  expect_caught("race", [&](bool right) {
    reuse(
        a, [&] { order(right ? a : b, b); }, b);
  });
}

TEST_F(Judge, ReuseWithoutAHostWait) {
  expect_caught("race", [&](bool right) {
    reuse(
        a, [&] { EXPECT_OK(cuStreamSynchronize(right ? a : b)); }, b);
  });
}

TEST_F(Judge, WorkThatFinishedUnseenOrdersNothing) {
  expect_caught("race", [&](bool right) {
    const auto let_it_finish = [&] {
      vramsim_tick(10);
      EXPECT_OK(cuMemFree(allocate(1)));
      if (right) EXPECT_OK(cuStreamQuery(a));
    };
    reuse(a, let_it_finish, b);
  });
}

TEST_F(Judge, AnEventCoversOnlyEarlierWork) {
  expect_caught("race", [&](bool right) {
    CUevent early = record(a);
    reuse(
        a, [&] { EXPECT_OK(cuStreamWaitEvent(b, right ? record(a) : early, 0)); }, b);
  });
}

TEST_F(Judge, OrderPassesThroughAThirdStream) {
  expect_caught("race", [&](bool right) {
    CUstream middle = create_stream();
    const auto chain = [&] {
      if (right) order(a, middle);
      order(middle, b);
      if (!right) order(a, middle);
    };
    reuse(a, chain, b);
  });
}

TEST_F(Judge, TheLegacyStreamOrdersOnlyBlockingStreams) {
  expect_caught("race race", [&](bool right) {
    CUstream stream = right ? create_stream(CU_STREAM_DEFAULT) : a;
    reuse(
        stream, [] {}, nullptr);
    reuse(
        nullptr, [] {}, stream);
  });
}

TEST_F(Judge, PerThreadStreamsOfTwoThreadsAreUnordered) {
  expect_caught("race", [&](bool right) {
    const CUdeviceptr memory = allocate(kPage);
    on_another_thread([&] {
      EXPECT_OK(cuCtxSetCurrent(context));
      use(memory, kPage, CU_STREAM_PER_THREAD);
      if (right) EXPECT_OK(cuStreamSynchronize(CU_STREAM_PER_THREAD));
    });
    use(memory, kPage, CU_STREAM_PER_THREAD);
  });
}

TEST_F(Judge, ANewStreamWithAnOldHandleIsAnotherStream) {
  expect_caught("race", [&](bool right) {
    const auto replace = [&] {
      CUevent last = record(a);
      EXPECT_OK(cuStreamDestroy(a));
      EXPECT_EQ(create_stream(), a);
      if (right) EXPECT_OK(cuStreamWaitEvent(a, last, 0));
    };
    reuse(a, replace, a);
  });
}

TEST_F(Judge, AContextEventCoversDestroyedStreams) {
  expect_caught("race", [&](bool right) {
    const auto wait_for_all = [&] {
      EXPECT_OK(cuStreamDestroy(a));
      CUevent all = record(nullptr);
      if (right) EXPECT_OK(cuCtxRecordEvent(context, all));
      EXPECT_OK(cuCtxWaitEvent(context, all));
    };
    reuse(a, wait_for_all, b);
  });
}

TEST_F(Judge, EveryStreamThatUsedABlockMustBeWaitedFor) {
  expect_caught("race", [&](bool right) {
    const CUdeviceptr memory = allocate(kPage);
    const uint64_t block = begin(memory, kPage);
    vramsim_block_access(block, b);
    vramsim_block_access(block, a);
    vramsim_block_end(block);
    if (right) order(b, a);
    use(memory, kPage, a);
  });
}

TEST_F(Judge, AFillOfFreedMemoryRacesWithItsNextOwner) {
  expect_caught("race", [&](bool right) {
    const CUdeviceptr memory = allocate(kPage);
    fill(memory, 512, 0xDD, a);
    if (right) order(a, b);
    use(memory, 512, b);
  });
}

TEST_F(Judge, LiveBlocksThatOverlapByOneByte) {
  expect_caught("overlap", [&](bool right) {
    const CUdeviceptr memory = allocate(kPage);
    vramsim_block_access(begin(memory, 1000), a);
    vramsim_block_access(begin(memory + (right ? 1000 : 999), 1000), a);
  });
}

TEST_F(Judge, MovedPagesCarryTheirHistory) {
  expect_caught("race", [&](bool right) {
    const Handle moved = create_handle(kPage);
    use(map_anywhere(kPage, moved) + 8192, 512, a);
    const CUdeviceptr target = reserve(2 * kPage);
    map(target, kPage, create_handle(kPage));
    map(target + kPage, kPage, moved);
    use(target, kPage + 8192, b);  // up to the bytes that were used, but not into them
    EXPECT_EQ(findings(), "");
    if (right) order(a, b);
    use(target + kPage + 8192, 1, b);
  });
}

TEST_F(Judge, HistorySurvivesTheUnmapOfEitherMapping) {
  expect_caught("race", [&](bool right) {
    const Handle handle = create_handle(kPage);
    const CUdeviceptr first = map_anywhere(kPage, handle);
    const CUdeviceptr second = map_anywhere(kPage, handle);
    use(second, kPage, a);
    EXPECT_OK(cuMemUnmap(first, kPage));
    if (right) order(a, b);
    use(map_anywhere(kPage, handle), kPage, b);
  });
}

TEST_F(Judge, TwoLiveBlocksInOneHandle) {
  expect_caught("alias", [&](bool right) {
    const Handle handle = create_handle(kPage);
    begin(map_anywhere(kPage, handle), kMiB);
    begin(map_anywhere(kPage, handle) + (right ? kMiB : kMiB - 1), kMiB);
  });
}

TEST_F(Judge, AWriteThroughAStaleAlias) {
  expect_caught("alias", [&](bool right) {
    const Handle handle = create_handle(kPage);
    const CUdeviceptr stale = map_anywhere(kPage, handle);
    const CUdeviceptr fresh = map_anywhere(kPage, handle);
    vramsim_block_access(begin(fresh, kPage), a);
    fill(right ? fresh : stale, 16, 1, a);
  });
}

TEST_F(Judge, UnmapUnderQueuedWork) {
  expect_caught("unmap", [&](bool right) {
    const Handle handle = create_handle(kPage);
    const CUdeviceptr old_address = map_anywhere(kPage, handle);
    fill(old_address, kPage, 1, a);
    CUevent passed = record(a);
    if (right) EXPECT_OK(cuEventSynchronize(passed));
    use(map_anywhere(kPage, handle), kPage, a);
    EXPECT_OK(cuMemUnmap(old_address, kPage));
    EXPECT_OK(cuCtxSynchronize());
  });
}

TEST_F(Judge, PagesReplacedUnderALiveBlock) {
  expect_caught("unmapped", [&](bool right) {
    const CUdeviceptr start = reserve(2 * kPage);
    map(start, kPage, create_handle(kPage));
    map(start + kPage, kPage, create_handle(kPage));
    const uint64_t block = begin(start, kPage + (right ? 0 : 1));
    EXPECT_OK(cuMemUnmap(start + kPage, kPage));
    map(start + kPage, kPage, create_handle(kPage));
    vramsim_block_access(block, a);
  });
}

TEST_F(Judge, AHoleInABlock) {
  expect_caught("unmapped", [&](bool right) {
    const CUdeviceptr start = reserve(3 * kPage);
    for (size_t i = 0; i < 3; ++i) {
      if (right || i != 1) map(start + i * kPage, kPage, create_handle(kPage));
    }
    use(start, 3 * kPage, a);
  });
}

TEST_F(Judge, ABlockThatRunsPastItsAllocation) {
  expect_caught("unmapped", [&](bool right) { use(allocate(1000), right ? 1000 : 1001, a); });
}

TEST_F(Judge, ASecondMappingNeedsItsOwnAccess) {
  expect_caught("access", [&](bool right) {
    const Handle handle = create_handle(kPage);
    const CUdeviceptr first = map_anywhere(kPage, handle);
    const CUdeviceptr second = reserve(kPage);
    EXPECT_OK(cuMemMap(second, kPage, 0, handle, 0));
    use(right ? first : second, kPage, a);
  });
}

TEST_F(Judge, FreeUnderWorkThatTheHostHasNotSeenFinish) {
  expect_caught("free", [&](bool right) {
    const CUdeviceptr memory = allocate(kPage);
    use(memory, kPage, a);
    if (right) EXPECT_OK(cuStreamSynchronize(a));
    EXPECT_OK(cuMemFree(memory));
  });
}

TEST_F(Judge, PoolMemoryBeforeItsAllocation) {
  expect_caught("order", [&](bool right) {
    const CUdeviceptr memory = allocate_from(create_pool(0), kPage, a);
    if (right) order(a, b);
    use(memory, kPage, b);
  });
}

TEST_F(Judge, PoolMemoryFreedUnderAnotherStream) {
  expect_caught("free", [&](bool right) {
    const CUdeviceptr memory = allocate_from(create_pool(0), kPage, a);
    order(a, b);
    use(memory, kPage, b);
    EXPECT_OK(cuMemFreeAsync(memory, right ? b : a));
  });
}

TEST_F(Judge, PeerAccessReachesOnlyPlainMemory) {
  expect_caught("access access", [&](bool right) {
    CUmemoryPool pool = create_pool(0);
    const CUdeviceptr plain = allocate(kPage);
    const CUdeviceptr pooled = allocate_from(pool, kPage, a);
    const CUdeviceptr mapped = map_anywhere(kPage, create_handle(kPage));
    EXPECT_OK(cuStreamSynchronize(a));
    use_device(1);
    EXPECT_OK(cuCtxEnablePeerAccess(context, 0));
    const CUmemAccessDesc peer = read_write(1);
    if (right) EXPECT_OK(cuMemPoolSetAccess(pool, &peer, 1));
    if (right) EXPECT_OK(cuMemSetAccess(mapped, kPage, &peer, 1));
    for (const CUdeviceptr memory : {plain, pooled, mapped}) use(memory, kPage, nullptr);
  });
}

TEST_F(Judge, APlainCopyBetweenDevicesNeedsRights) {
  expect_caught("access", [&](bool right) {
    const CUdeviceptr from = map_anywhere(kPage, create_handle(kPage));
    CUcontext peer = use_device(1);
    const CUdeviceptr to = allocate(kPage);
    if (right) {
      EXPECT_OK(cuMemcpyPeerAsync(to, peer, from, context, kPage, nullptr));
    } else {
      EXPECT_NE(cuMemcpyDtoDAsync(to, from, kPage, nullptr), CUDA_SUCCESS);
    }
  });
}

TEST_F(Judge, ABlockThatHasEnded) {
  expect_caught("misuse", [&](bool right) {
    const uint64_t block = begin(allocate(kPage), kPage);
    if (!right) vramsim_block_end(block);
    vramsim_block_access(block, a);
  });
}

// The model keeps every page's last user, and for each stream the uses that it comes after.
TEST_F(Judge, AgreesWithAPlainModelOnRandomPrograms) {
  constexpr size_t kStreams = 3;
  constexpr size_t kHandles = 4;
  std::mt19937 random(7);
  size_t races = 0;
  size_t uses = 0;
  start("bytes:off,lag:5");
  const CUstream streams[kStreams] = {a, b, create_stream()};
  const CUdeviceptr forward = reserve(kHandles * kPage);
  const CUdeviceptr backward = reserve(kHandles * kPage);
  for (size_t i = 0; i < kHandles; ++i) {
    const Handle handle = create_handle(kPage);
    map(forward + i * kPage, kPage, handle);
    map(backward + (kHandles - 1 - i) * kPage, kPage, handle);
  }
  size_t after[kStreams][kStreams] = {};
  struct {
    size_t stream, number;
  } last[kHandles] = {};

  for (int step = 0; step < 5000; ++step) {
    const size_t s = random() % kStreams;
    const size_t other = random() % kStreams;
    const auto comes_after_other = [&](size_t stream) {
      for (size_t i = 0; i < kStreams; ++i) {
        after[stream][i] = std::max(after[stream][i], after[other][i]);
      }
    };
    vramsim_tick(1);
    const size_t choice = random() % 10;
    if (choice < 4) {
      order(streams[other], streams[s]);
      comes_after_other(s);
    } else if (choice == 4) {
      if (cuStreamQuery(streams[other]) != CUDA_SUCCESS) continue;
      for (size_t each = 0; each < kStreams; ++each) comes_after_other(each);
    } else {
      const size_t first = random() % kHandles;
      const size_t count = 1 + random() % (kHandles - first);
      const bool reversed = random() % 2 == 0;
      use((reversed ? backward : forward) + first * kPage, count * kPage, streams[s]);
      after[s][s] = ++uses;
      bool raced = false;
      for (size_t i = first; i < first + count; ++i) {
        auto& page = last[reversed ? kHandles - 1 - i : i];
        raced = raced || after[s][page.stream] < page.number;
        page = {s, uses};
      }
      races += raced ? 1 : 0;
      ASSERT_EQ(vramsim_finding_count(), races) << "at step " << step;
    }
  }
  EXPECT_GT(races, uses / 10);
  EXPECT_LT(races, uses * 9 / 10);
}

}  // namespace
}  // namespace sim_test
