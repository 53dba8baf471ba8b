// The ladder that a request climbs when its stream's cache cannot serve it, cheapest step first.

#include <thread>

#include "api/support/fixture.h"

namespace vram::test {
namespace {

VRAM_TEST_SUITE(Pressure, backend_and_stream_variants());

TEST_P(Pressure, AStreamReusesItsOwnFreeAtOnceThoughItsWorkIsStillQueued) {
  start();
  const Stream stream = new_stream();
  const Block first = use_briefly(16 * kMiB, stream);
  const vramsim_counts before = sim_counts();
  EXPECT_EQ(allocate(16 * kMiB, stream).ptr, first.ptr);
  EXPECT_EQ(sim_counts().memory_calls, before.memory_calls);
  EXPECT_EQ(sim_counts().host_syncs, before.host_syncs);
  EXPECT_EQ(sim_counts().stream_waits, before.stream_waits);
}

TEST_P(Pressure, MemoryThatAnotherStreamHasFinishedWithComesBeforeGrowth) {
  start();
  const Stream a = new_stream();
  const Stream b = new_stream();
  use_briefly(64 * kMiB, a);
  finish(a);
  const uint64_t reserved = stats().reserved.current;
  allocate(64 * kMiB, b);
  EXPECT_EQ(stats().reserved.peak, reserved);
  EXPECT_EQ(stats().host_waits, 0U);
}

TEST_P(Pressure, GrowthComesBeforeWaitingForABusyStream) {
  start();
  const Stream busy = new_stream();
  vramsim_stall(busy.raw, 0);
  const Block pending = use_briefly(64 * kMiB, busy);
  EXPECT_FALSE(overlap(allocate(64 * kMiB, new_stream()), pending));
  EXPECT_EQ(stats().stream_waits, 0U);
  EXPECT_EQ(stats().host_waits, 0U);
  vramsim_resume(busy.raw);
}

TEST_P(Pressure, OnAFullDeviceTheStreamWaitsAndTheHostDoesNot) {
  start("capacity:128MiB");
  const Stream busy = new_stream();
  const Stream needy = new_stream();
  use_briefly(96 * kMiB, busy);
  const vramsim_counts before = sim_counts();
  allocate(96 * kMiB, needy);
  EXPECT_GT(sim_counts().stream_waits, before.stream_waits);
  EXPECT_EQ(sim_counts().host_syncs, before.host_syncs);
  EXPECT_GE(stats().stream_waits, 1U);
  EXPECT_EQ(stats().host_waits, 0U);
  finish(needy);
}

TEST_P(Pressure, TheHostWaitsWhenThereIsNoStreamToMakeWait) {
  start("capacity:128MiB");
  const Stream user = new_stream();
  use_briefly(96 * kMiB, new_stream());
  allocate_unordered(96 * kMiB, user);
  EXPECT_GE(stats().host_waits, 1U);
  EXPECT_EQ(sim_counts().device_syncs, 0U);
  finish(user);
}

TEST_P(Pressure, APendingFreeInAPartlyLiveSegmentServesTheFirstRequest) {
  start("capacity:1GiB,bytes:off");
  const Stream a = new_stream();
  const Stream b = new_stream();
  use_briefly(512 * kMiB, a);
  const std::vector<Block> blocks = allocate_many(4, 256 * kMiB, a);
  order(a, b);
  record_use(blocks[1], b);
  verify(blocks[1], b);
  release(blocks[1], a);
  EXPECT_TRUE(try_allocate(256 * kMiB, a));
  finish(a);
}

TEST_P(Pressure, CachedMemoryOfTheWrongShapeMakesRoom) {
  start("capacity:128MiB");
  const Stream a = new_stream();
  const Stream b = new_stream();
  release(allocate_many(40, kMiB, a), a);
  release(allocate_many(2, 24 * kMiB, b), b);
  use_briefly(128 * kMiB, a);
  release(allocate_many(128, kMiB, b), b);
  EXPECT_EQ(stats().failures, 0U);
}

TEST_P(Pressure, FailureIsExplainedCountedAndHarmless) {
  start("capacity:128MiB");
  const Stream stream = new_stream();
  const Block held = allocate(100 * kMiB, stream);
  void* ptr = &ptr;
  EXPECT_TRUE(refused(vram_alloc(&ptr, 48 * kMiB, 0, stream.raw), VRAM_ERROR_OUT_OF_MEMORY, "48"));
  EXPECT_TRUE(mentions(vram_last_error(), "100")) << vram_last_error();
  EXPECT_EQ(ptr, nullptr);
  EXPECT_EQ(stats().failures, 1U);
  EXPECT_EQ(stats().requested.peak, 100 * kMiB);
  release({held, allocate(16 * kMiB, stream)}, stream);
  require_nothing_leaks();
}

TEST_P(Pressure, SmallerBlocksDoNotPinAHugeSegment) {
  constexpr size_t kHuge = 11'643'387'904;
  start("capacity:16GiB,bytes:off");
  const Stream stream = new_stream();
  use_briefly(kHuge, stream);
  release_every_other(allocate_many(60, 16 * kMiB, stream), stream);
  EXPECT_TRUE(try_allocate(kHuge, stream)) << vram_last_error();
}

VRAM_TEST_SUITE(Limit, backend_variants());

TEST_P(Limit, IsNeverExceededAndIsNamedWhenItRefuses) {
  start("", "limit:64MiB");
  const Stream stream = new_stream();
  use_briefly(40 * kMiB, stream);
  const Block all = allocate(64 * kMiB, stream);
  EXPECT_FALSE(try_allocate(1, stream));
  EXPECT_TRUE(mentions(vram_last_error(), "limit")) << vram_last_error();
  release(all, stream);
  EXPECT_EQ(stats().reserved.peak, 64 * kMiB);
  EXPECT_LE(sim_counts().peak_physical_bytes, 64 * kMiB);
}

TEST_P(Limit, CanBeLoweredBelowWhatIsLiveAndRaisedAgain) {
  start();
  const Stream stream = new_stream();
  const Block held = allocate(64 * kMiB, stream);
  configure("limit:32MiB");
  EXPECT_FALSE(try_allocate(32 * kMiB, stream));
  configure("limit:0");
  release({held, allocate(128 * kMiB, stream)}, stream);
}

TEST_P(Limit, HeadroomStaysFreeForOtherLibraries) {
  start("", "headroom:32MiB");
  const Stream stream = new_stream();
  ASSERT_TRUE(vramsim_set_outside_bytes(0, 64 * kMiB));
  size_t held = 0;
  while (try_allocate(8 * kMiB, stream)) held += 8 * kMiB;
  EXPECT_GE(held, 128 * kMiB);
  EXPECT_GE(driver_free_bytes(), 32 * kMiB);
  CUdeviceptr theirs = 0;
  EXPECT_EQ(cuMemAlloc(&theirs, 8 * kMiB), CUDA_SUCCESS);
}

TEST_P(Limit, AnotherProcessMayTakeAndReturnMemoryAtAnyTime) {
  start();
  const Stream stream = new_stream();
  const Block held = allocate(32 * kMiB, stream);
  ASSERT_TRUE(vramsim_set_outside_bytes(0, 192 * kMiB));
  EXPECT_FALSE(try_allocate(64 * kMiB, stream));
  use_briefly(32 * kMiB, stream);
  ASSERT_TRUE(vramsim_set_outside_bytes(0, 0));
  release({held, allocate(224 * kMiB, stream)}, stream);
  require_nothing_leaks();
}

TEST_P(Limit, MemoryTakenBetweenTwoDriverCallsGivesAPlainFailure) {
  start();
  const Stream stream = new_stream();
  const Block held = allocate(32 * kMiB, stream);
  vramsim_set_hook(
      [](void*, const char* function) {
        if (mentions(function, "cuMemCreate") || mentions(function, "cuMemAlloc")) {
          vramsim_set_outside_bytes(0, 160 * kMiB);
        }
      },
      nullptr);
  EXPECT_FALSE(try_allocate(128 * kMiB, stream));
  release({held, allocate(64 * kMiB, stream)}, stream);
  require_nothing_leaks();
}

VRAM_TEST_SUITE(OomCallback, backend_variants());

struct Hoard {
  Stream stream;
  std::vector<Block> blocks;
  std::vector<int> attempts;
  std::thread::id thread;
};

int give_up_one_block(void* user, int device, size_t bytes, int attempt) {
  Hoard& hoard = *static_cast<Hoard*>(user);
  EXPECT_EQ(device, 0);
  EXPECT_GE(bytes, 96 * kMiB);
  hoard.attempts.push_back(attempt);
  hoard.thread = std::this_thread::get_id();
  if (hoard.blocks.empty()) return 0;
  // Another thread can free only if the allocator holds no lock.
  std::thread([&] { release(hoard.blocks.back(), hoard.stream); }).join();
  hoard.blocks.pop_back();
  return 1;
}

TEST_P(OomCallback, MayFreeBlocksUntilTheRequestFits) {
  start("capacity:128MiB");
  Hoard hoard{.stream = new_stream()};
  hoard.blocks = allocate_many(4, 32 * kMiB, hoard.stream);
  ok(vram_set_oom_callback(give_up_one_block, &hoard));
  allocate(96 * kMiB, hoard.stream);
  EXPECT_EQ(hoard.attempts, (std::vector{1, 2, 3}));
  EXPECT_EQ(hoard.thread, std::this_thread::get_id());
  EXPECT_EQ(stats().failures, 0U);
}

TEST_P(OomCallback, IsTheLastResortMayDeclineAndCanBeRemoved) {
  start("capacity:128MiB");
  Hoard hoard{.stream = new_stream()};
  ok(vram_set_oom_callback(give_up_one_block, &hoard));
  use_briefly(100 * kMiB, new_stream());
  allocate(110 * kMiB, hoard.stream);
  EXPECT_TRUE(hoard.attempts.empty());
  EXPECT_FALSE(try_allocate(96 * kMiB, hoard.stream));
  ok(vram_set_oom_callback(nullptr, nullptr));
  EXPECT_FALSE(try_allocate(96 * kMiB, hoard.stream));
  EXPECT_EQ(hoard.attempts, std::vector{1});
  EXPECT_EQ(stats().failures, 2U);
}

TEST_P(OomCallback, IsNotCalledByRequestsMadeInsideIt) {
  start("capacity:128MiB");
  allocate(64 * kMiB, new_stream());
  int calls = 0;
  ok(vram_set_oom_callback(
      [](void* user, int device, size_t bytes, int) {
        ++*static_cast<int*>(user);
        void* ptr = nullptr;
        EXPECT_EQ(vram_alloc(&ptr, bytes, device, nullptr), VRAM_ERROR_OUT_OF_MEMORY);
        EXPECT_EQ(vram_trim(device, 0), VRAM_OK);
        return 0;
      },
      &calls));
  EXPECT_FALSE(try_allocate(96 * kMiB, new_stream()));
  EXPECT_EQ(calls, 1);
}

TEST_F(ApiTest, AMappingThatRunsOutOfMemoryClimbsTheLadderLikeAnyOtherShortage) {
  start("", "backend:vmm");
  const Stream stream = raw_stream();
  use_briefly(4 * kKiB, stream);
  vramsim_fail("cuMemMap", 1, 1000, CUDA_ERROR_OUT_OF_MEMORY);
  const auto relent = [](void*, int, size_t, int) {
    vramsim_fail(nullptr, 0, 0, 0);
    return 1;
  };
  ok(vram_set_oom_callback(relent, nullptr));
  EXPECT_TRUE(try_allocate(16 * kMiB, stream).has_value());
}

}  // namespace
}  // namespace vram::test
