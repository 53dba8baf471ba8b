#include "api/support/fixture.h"

namespace vram::test {
namespace {

VRAM_TEST_SUITE(NoStream, backend_variants());

TEST_P(NoStream, MemoryIsUsableAtOnceOnAnyStream) {
  start();
  const Stream user = new_stream();
  for (const size_t bytes : {4 * kKiB, 16 * kMiB}) {
    for (const Stream& busy : {new_stream(), registered_stream(), default_stream(nullptr)}) {
      use_briefly(bytes, busy);
    }
    allocate_unordered(bytes, user);
    finish(user);
  }
}

TEST_P(NoStream, TheFlagIgnoresBothStreamFields) {
  start();
  const Stream named = registered_stream();
  const Stream user = new_stream();
  use_briefly(16 * kMiB, named);
  allocate(request_for(16 * kMiB, named, VRAM_ALLOC_UNORDERED), user);
  finish(user);
}

TEST_P(NoStream, AFreeReturnsAtOnceAndAwaitsStreamsNeverSeen) {
  start("capacity:32MiB");
  const Stream unseen = new_stream();
  const Stream next = new_stream();
  const Block block = allocate_unordered(24 * kMiB, unseen);
  verify(block, unseen);
  const uint64_t syncs = sim_counts().host_syncs;
  release_unordered(block);
  EXPECT_EQ(sim_counts().host_syncs, syncs);
  churn(next);
  finish(next);
}

TEST_P(NoStream, AFreeCountsAsPendingUntilTheContextHasPassedIt) {
  start();
  const Stream stream = new_stream();
  release_unordered(allocate_unordered(24 * kMiB, stream));
  EXPECT_EQ(stats().pending.current, 24 * kMiB);
  finish(stream);
  EXPECT_EQ(stats().pending.current, 0U);
}

TEST_P(NoStream, AFreeAwaitsTheWorkOfADestroyedStream) {
  start("capacity:32MiB");
  const Stream gone = new_stream();
  const Stream next = new_stream();
  const Block block = allocate_unordered(24 * kMiB, gone);
  verify(block, gone);
  destroy(gone);
  release_unordered(block);
  churn(next);
  finish(next);
}

TEST_P(NoStream, ALoopThatSynchronisesRunsFromTheCache) {
  start();
  const Stream stream = new_stream();
  for (int i = 0; i < 50; ++i) {
    release_unordered(allocate_unordered(16 * kMiB, stream));
    finish(stream);
  }
  EXPECT_GE(stats().hits, 48U);
  EXPECT_EQ(stats().host_waits, 0U);
}

TEST_P(NoStream, AFreeDuringAnAnnouncedCaptureLeavesItIntact) {
  start("capacity:32MiB");
  const Stream worker = new_stream();
  const Stream capturing = new_stream();
  const Block block = allocate_unordered(24 * kMiB, worker);
  verify(block, worker);
  announce_capture(capturing);
  begin_capture(capturing);
  release_unordered(block);
  churn(new_stream());
  ok(cuGraphDestroy(end_capture(capturing)));
  use_briefly(24 * kMiB, capturing);
  finish(capturing);
  require_nothing_leaks();
}

TEST_P(NoStream, AnAllocationDuringAGlobalCaptureLeavesItIntact) {
  start();
  const Stream capturing = new_stream();
  use_briefly(8 * kMiB, new_stream());
  announce_capture(capturing);
  begin_capture(capturing);
  const Block block = allocate_unordered(16 * kMiB, capturing);
  verify(block, capturing);
  CUgraphExec executable = end_capture_as_executable(capturing);
  launch(executable, capturing);
  ok(cuGraphExecDestroy(executable));
  release_unordered(block);
  require_nothing_leaks();
}

TEST_P(NoStream, IsSafeOnADriverWithoutContextEvents) {
  start("capacity:32MiB,driver_version:12000");
  const Stream user = new_stream();
  const Stream next = new_stream();
  const Block block = allocate_unordered(24 * kMiB, user);
  verify(block, user);
  release_unordered(block);
  use_briefly(24 * kMiB, next);
  finish(next);
  require_nothing_leaks();
}

}  // namespace
}  // namespace vram::test
