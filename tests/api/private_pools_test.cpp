#include "api/support/fixture.h"

namespace vram::test {
namespace {

vram_pool* new_pool(int device = 0) {
  vram_pool* pool = nullptr;
  ok(vram_pool_create(&pool, device));
  return pool;
}

VRAM_TEST_SUITE(PrivatePool, backend_and_stream_variants());

TEST_P(PrivatePool, KeepsItsFreesForItsOwnRequestsUntilReleased) {
  start("capacity:64MiB");
  const Stream stream = new_stream();
  vram_pool* pool = new_pool();
  const Block first = allocate_in(pool, 48 * kMiB, stream);
  release(first, stream);
  trim();
  EXPECT_EQ(stats().pooled.current, 48 * kMiB);
  EXPECT_FALSE(try_allocate(48 * kMiB, stream));
  const Block second = allocate_in(pool, 48 * kMiB, stream);
  EXPECT_EQ(second.ptr, first.ptr);
  release(second, stream);
  ok(vram_pool_release(pool));
  const Stream other = new_stream();
  use_briefly(48 * kMiB, other);
  finish(other);
  EXPECT_EQ(stats().pooled.current, 0U);
  require_nothing_leaks();
}

TEST_P(PrivatePool, VariedSizesOnABusyStreamDoNotSwellIt) {
  start("bytes:off,capacity:4GiB");
  const Stream stream = new_stream();
  vram_pool* pool = new_pool();
  for (size_t mebibytes = 64; mebibytes > 8; --mebibytes) {
    const Block first = allocate_in(pool, mebibytes * kMiB / 2, stream);
    release({first, allocate_in(pool, mebibytes * kMiB / 2, stream)}, stream);
  }
  EXPECT_EQ(stats().reserved.peak, 64 * kMiB);
  // What the smaller blocks left over still awaits the stream.
  const Stream other = new_stream();
  release(allocate_in(pool, 16 * kMiB, other), other);
  finish(other);
  ok(vram_pool_release(pool));
  require_nothing_leaks();
}

TEST_P(PrivatePool, OrdersReuseBetweenStreams) {
  start("capacity:64MiB");
  const Stream a = new_stream();
  const Stream b = new_stream();
  vram_pool* pool = new_pool();
  release(allocate_in(pool, 48 * kMiB, a), a);
  release(allocate_in(pool, 48 * kMiB, b), b);
  finish(b);
  ok(vram_pool_release(pool));
  require_nothing_leaks();
}

TEST_P(PrivatePool, IsNotACaptureSoRecoveryAndRecordedUsesStillWork) {
  start("capacity:8GiB,bytes:off");
  const Stream a = new_stream();
  const Stream b = new_stream();
  release(allocate_many(6, kGiB, a), a);
  vram_pool* pool = new_pool();
  const Block block = allocate_in(pool, 4 * kGiB, a);
  order(a, b);
  record_use(block, b);
  verify(block, b);
  release(block, a);
  EXPECT_EQ(stats().pending.current, 4 * kGiB);
  finish_all_devices();
  EXPECT_EQ(stats().pending.current, 0U);
  ok(vram_pool_release(pool));
  require_nothing_leaks();
}

TEST_P(PrivatePool, LiveBlocksSurviveItsRelease) {
  start("capacity:64MiB");
  const Stream stream = new_stream();
  vram_pool* pool = new_pool();
  const std::vector<Block> blocks = {allocate_in(pool, 5 * kMiB, stream),
                                     allocate_in(pool, 4 * kKiB, stream)};
  ok(vram_pool_release(pool));
  churn(new_stream());
  trim();
  release(blocks, stream);
  require_nothing_leaks();
}

TEST_P(PrivatePool, GraphsThatShareItShareMemory) {
  start("capacity:64MiB");
  const Stream stream = new_stream();
  const Stream other = new_stream();
  vram_pool* pool = new_pool();
  std::vector<CUgraphExec> executables;
  for (const Stream& capturing : {stream, stream, other}) {
    begin_capture(capturing, CU_STREAM_CAPTURE_MODE_GLOBAL, pool);
    use_briefly(40 * kMiB, capturing);
    executables.push_back(end_capture_as_executable(capturing));
  }
  ok(vram_pool_release(pool));
  for (CUgraphExec executable : executables) {
    churn(other);
    trim();
    launch(executable, stream);
    ok(cuGraphExecDestroy(executable));
    churn(other);
    finish_all_devices();
  }
  require_nothing_leaks();
}

TEST_P(PrivatePool, OutlivesItsGraphsUntilReleased) {
  start();
  const Stream stream = new_stream();
  vram_pool* pool = new_pool();
  begin_capture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL, pool);
  use_briefly(16 * kMiB, stream);
  ok(cuGraphDestroy(end_capture(stream)));
  trim();
  EXPECT_GE(stats().pooled.current, 16 * kMiB);
  ok(vram_pool_release(pool));
  require_nothing_leaks();
}

TEST_P(PrivatePool, OfAnotherDeviceIsRefused) {
  start("devices:2");
  const Stream stream = new_stream(0);
  vram_request request = request_for(kMiB, stream);
  request.pool = new_pool(1);
  void* ptr = nullptr;
  EXPECT_TRUE(refused(vram_alloc_with(&ptr, &request), VRAM_ERROR_INVALID_ARGUMENT, "pool"));
  EXPECT_TRUE(refused(vram_capture_begin(0, stream.raw, request.pool), VRAM_ERROR_INVALID_ARGUMENT,
                      "pool"));
  ok(vram_pool_release(request.pool));
}

}  // namespace
}  // namespace vram::test
