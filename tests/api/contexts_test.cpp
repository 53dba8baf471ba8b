#include "api/support/fixture.h"

namespace vram::test {
namespace {

// Leaves it current.
CUcontext create_own_context(int device = 0) {
  ok(cuInit(0));
  CUcontext context = nullptr;
#if CUDA_VERSION >= 13000
  ok(cuCtxCreate(&context, nullptr, 0, device));
#else
  ok(cuCtxCreate(&context, 0, device));
#endif
  return context;
}

void reset_device(int device) {
  require_all_is_well();
  ok(cuDevicePrimaryCtxReset(device));
  use_device(device);
}

VRAM_TEST_SUITE(Reset, backend_variants());

TEST_P(Reset, OldPointersAreInvalidAndTheWholeDeviceIsAvailableAgain) {
  start("capacity:64MiB");
  for (int round = 0; round < 3; ++round) {
    const Stream stream = new_stream();
    const Block old = allocate(24 * kMiB, stream);
    allocate_stable(kMiB, stream);
    use_briefly(4 * kKiB, stream);
    use_briefly(16 * kMiB, stream);
    reset_device(0);
    EXPECT_TRUE(refused(vram_free(old.ptr, nullptr), VRAM_ERROR_INVALID_POINTER));
    EXPECT_EQ(stats().live_blocks, 0U);
    use_briefly(64 * kMiB, new_stream());
    trim();
  }
  require_nothing_leaks();
}

TEST_P(Reset, TheDefaultStreamsCacheIsNotServedAfterwards) {
  start();
  use_briefly(8 * kMiB, default_stream(nullptr));
  reset_device(0);
  use_briefly(8 * kMiB, default_stream(nullptr));
  EXPECT_EQ(stats().hits, 0U);
}

TEST_P(Reset, WorksWhenTheProgramDoesNotRestartTheContextItself) {
  start_cold();
  void* ptr = nullptr;
  ok(vram_alloc(&ptr, 200 * kMiB, 0, nullptr));
  ok(cuDevicePrimaryCtxReset(0));
  ok(vram_alloc_unordered(&ptr, 200 * kMiB, 0));
  const Stream stream = new_stream();
  release(adopt(ptr, 200 * kMiB, stream), stream);
  require_nothing_leaks();
}

TEST_P(Reset, ATrimAfterwardsGivesEverythingBackAndMakesNoContext) {
  start();
  allocate(8 * kMiB, new_stream());
  require_all_is_well();
  ok(cuDevicePrimaryCtxReset(0));
  ok(vram_trim(0, 0));
  EXPECT_EQ(sim_counts().physical_bytes, 0U);
  EXPECT_EQ(sim_counts().address_space_bytes, 0U);
  EXPECT_FALSE(has_primary_context(0));
}

TEST_P(Reset, LeavesOtherDevicesAlone) {
  start("devices:2");
  const Stream other = registered_stream(1);
  const Block survivor = allocate(8 * kMiB, other);
  allocate(8 * kMiB, new_stream(0));
  reset_device(0);
  use_briefly(8 * kMiB, new_stream(0));
  release(survivor, other);
  require_nothing_leaks();
}

TEST_P(Reset, AllowsAnotherBackend) {
  start();
  allocate(8 * kMiB, new_stream());
  const std::string next = backend_is("vmm") ? "malloc" : "vmm";
  EXPECT_NE(vram_configure(("backend:" + next).c_str()), VRAM_OK);
  reset_device(0);
  configure("backend:" + next);
  use_briefly(8 * kMiB, new_stream());
  EXPECT_EQ(device_info().backend, next);
  require_nothing_leaks();
}

TEST_P(Reset, AGraphDestroyedAfterwardsDoesNoHarm) {
  start();
  const Stream stream = new_stream();
  begin_capture(stream);
  use_briefly(8 * kMiB, stream);
  CUgraph graph = end_capture(stream);
  reset_device(0);
  use_briefly(8 * kMiB, new_stream());
  ok(cuGraphDestroy(graph));
  require_nothing_leaks();
}

VRAM_TEST_SUITE(OwnContext, backend_variants());

TEST_P(OwnContext, IsUsedWithoutStartingThePrimaryOne) {
  start_cold("capacity:64MiB");
  CUcontext own = create_own_context();
  const Stream a = stream_in(own);
  Stream b = stream_in(own);
  ok(vram_stream_register(&b.registered, 0, b.raw));
  use_briefly(48 * kMiB, a);
  use_briefly(48 * kMiB, b);
  use_briefly(48 * kMiB, default_stream(nullptr));
  release_unordered(allocate_unordered(48 * kMiB, a));
  trim();
  EXPECT_EQ(current_context(), own);
  EXPECT_FALSE(has_primary_context(0));
  EXPECT_EQ(sim_counts().physical_bytes, 0U);
}

TEST_P(OwnContext, ItsStreamsWorkWhileAnotherContextIsCurrent) {
  start_cold("capacity:64MiB");
  const Stream theirs = stream_in(create_own_context());
  use_device(0);
  const Stream primary = new_stream();
  for (int round = 0; round < 2; ++round) {
    use_briefly(48 * kMiB, theirs);
    use_briefly(48 * kMiB, primary);
  }
  finish(primary);
  finish(theirs);
  require_nothing_leaks();
}

TEST_P(OwnContext, SharesTheDevicesLimitAndStatisticsWithThePrimaryOne) {
  start_cold("", "limit:64MiB");
  const Stream theirs = stream_in(create_own_context());
  const Stream primary = new_stream();
  allocate(24 * kMiB, theirs);
  allocate(24 * kMiB, primary);
  EXPECT_EQ(stats().requested.current, 48 * kMiB);
  EXPECT_FALSE(try_allocate(24 * kMiB, theirs));
  finish(theirs);
}

TEST_P(OwnContext, DestroyingItGivesItsMemoryBackAndSparesOtherBlocks) {
  start("capacity:64MiB");
  const Stream primary = new_stream();
  const Block survivor = allocate(8 * kMiB, primary);
  for (int round = 0; round < 3; ++round) {
    CUcontext own = create_own_context();
    const Stream theirs = stream_in(own);
    allocate(24 * kMiB, theirs);
    use_briefly(24 * kMiB, theirs);
    finish(theirs);
    ok(cuCtxDestroy(own));
  }
  release({survivor, allocate(48 * kMiB, primary)}, primary);
  require_nothing_leaks();
}

TEST_P(OwnContext, ANoStreamFreeAwaitsTheBlocksContextNotTheCurrentOne) {
  start_cold("capacity:32MiB");
  CUcontext own = create_own_context();
  const Stream user = stream_in(own);
  const Stream next = stream_in(own);
  const Block block = allocate_unordered(24 * kMiB, user);
  verify(block, user);
  use_device(0);
  release_unordered(block);
  churn(next);
  finish(next);
  finish(user);
}

}  // namespace
}  // namespace vram::test
