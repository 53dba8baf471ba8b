#include <array>
#include <thread>

#include "api/support/fixture.h"

namespace vram::test {
namespace {

constexpr std::array kModes = {CU_STREAM_CAPTURE_MODE_GLOBAL, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL,
                               CU_STREAM_CAPTURE_MODE_RELAXED};

CUstreamCaptureMode capture_mode_of_this_thread() {
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  ok(cuThreadExchangeStreamCaptureMode(&mode));
  CUstreamCaptureMode restored = mode;
  ok(cuThreadExchangeStreamCaptureMode(&restored));
  return mode;
}

// Runs a graph beside work that overwrites all memory the allocator is willing to hand out.
void launch_beside_churn(CUgraphExec executable) {
  const Stream launcher = raw_stream();
  const Stream other = raw_stream();
  churn(other);
  trim();
  launch(executable, launcher);
  churn(other);
  finish(other);
  finish(launcher);
}

VRAM_TEST_SUITE(Capture, backend_and_stream_variants());

TEST_P(Capture, AllocatesAndFreesInEveryMode) {
  start("capacity:64MiB");
  const Stream stream = new_stream();
  for (const CUstreamCaptureMode mode : kModes) {
    begin_capture(stream, mode);
    const Block output = allocate(6 * kMiB, stream);
    use_briefly(4 * kKiB, stream);
    use_briefly(12 * kMiB, stream);
    EXPECT_EQ(capture_mode_of_this_thread(), CU_STREAM_CAPTURE_MODE_GLOBAL);
    CUgraphExec executable = end_capture_as_executable(stream);
    launch_beside_churn(executable);
    launch_beside_churn(executable);
    release(output, stream);
    ok(cuGraphExecDestroy(executable));
    require_nothing_leaks();
  }
}

TEST_P(Capture, ReusesItsOwnFrees) {
  start();
  const Stream stream = new_stream();
  begin_capture(stream);
  for (int i = 0; i < 50; ++i) use_briefly(16 * kMiB, stream);
  CUgraphExec executable = end_capture_as_executable(stream);
  EXPECT_LE(stats().reserved.peak, 32 * kMiB);
  EXPECT_GE(stats().pooled.current, 16 * kMiB);
  launch(executable, stream);
  ok(cuGraphExecDestroy(executable));
}

TEST_P(Capture, DoesNotTakeMemoryThatEarlierWorkStillUses) {
  start();
  const Stream stream = new_stream();
  use_briefly(16 * kMiB, stream);
  use_briefly(4 * kKiB, stream);
  begin_capture(stream);
  use_briefly(16 * kMiB, stream);
  use_briefly(4 * kKiB, stream);
  CUgraphExec executable = end_capture_as_executable(stream);
  const Stream elsewhere = new_stream();
  launch(executable, elsewhere);
  finish(elsewhere);
  ok(cuGraphExecDestroy(executable));
}

TEST_P(Capture, MemoryStaysUntilTheGraphItsCloneAndItsExecutablesAreAllGone) {
  start("capacity:64MiB");
  const Stream stream = new_stream();
  begin_capture(stream);
  use_briefly(24 * kMiB, stream);
  CUgraph graph = end_capture(stream);
  CUgraph clone = nullptr;
  ok(cuGraphClone(&clone, graph));
  CUgraphExec first = instantiate(graph);
  ok(cuGraphDestroy(graph));
  launch_beside_churn(first);
  ok(cuGraphExecDestroy(first));
  trim();
  CUgraphExec second = instantiate(clone);
  ok(cuGraphDestroy(clone));
  launch_beside_churn(second);
  ok(cuGraphExecDestroy(second));
  require_nothing_leaks();
}

TEST_P(Capture, MemoryStaysUntilTheLastLaunchHasFinished) {
  start("capacity:64MiB");
  const Stream stream = new_stream();
  const Stream launcher = new_stream();
  begin_capture(stream);
  use_briefly(24 * kMiB, stream);
  CUgraphExec executable = end_capture_as_executable(stream);
  launch(executable, launcher);
  ok(cuGraphExecDestroy(executable));
  churn(stream);
  finish(stream);
  finish(launcher);
  vramsim_drain_destructors();
  use_briefly(64 * kMiB, stream);
}

TEST_P(Capture, ABlockFromBeforeItAndFreedInItIsPendingWhileTheGraphLives) {
  start("capacity:64MiB");
  const Stream stream = new_stream();
  const std::vector<Block> inputs = {allocate(24 * kMiB, stream), allocate(4 * kKiB, stream)};
  finish(stream);
  begin_capture(stream);
  release(inputs, stream);
  CUgraphExec executable = end_capture_as_executable(stream);
  EXPECT_EQ(stats().pending.current, 24 * kMiB + 4 * kKiB);
  churn(stream);
  launch_beside_churn(executable);
  ok(cuGraphExecDestroy(executable));
  require_nothing_leaks();
}

TEST_P(Capture, ABlockFreedInItStillAwaitsEarlierWorkWhenTheGraphIsDropped) {
  start("capacity:32MiB");
  const Stream stream = new_stream();
  const Stream other = new_stream();
  const Block input = allocate(24 * kMiB, stream);
  verify(input, stream);
  begin_capture(stream);
  release(input, stream);
  ok(cuGraphDestroy(end_capture(stream)));
  churn(other);
  finish(other);
  require_nothing_leaks();
}

TEST_P(Capture, ABlockFromItAndFreedAfterItStaysWhileTheGraphLives) {
  start("capacity:64MiB");
  const Stream stream = new_stream();
  begin_capture(stream);
  const std::vector<Block> outputs = allocate_many(2, 12 * kMiB, stream);
  for (const Block& output : outputs) verify(output, stream);
  CUgraphExec executable = end_capture_as_executable(stream);
  release_unread(outputs[0], stream);
  release_unordered(outputs[1]);
  churn(stream);
  launch_beside_churn(executable);
  ok(cuGraphExecDestroy(executable));
  require_nothing_leaks();
}

TEST_P(Capture, ABlockFromItOutlivesTheGraph) {
  start("capacity:64MiB");
  const Stream stream = new_stream();
  const Stream other = new_stream();
  begin_capture(stream);
  const Block output = allocate(5 * kMiB, stream);
  use_briefly(9 * kMiB, stream);
  CUgraphExec executable = end_capture_as_executable(stream);
  launch(executable, stream);
  ok(cuGraphExecDestroy(executable));
  finish(stream);
  churn(other);
  trim();
  release(output, stream);
  churn(other);
  finish(other);
  require_nothing_leaks();
}

TEST_P(Capture, ForkedStreamsDoNotShareMemoryWithoutAnEdgeBetweenThem) {
  start();
  const Stream origin = new_stream();
  const Stream branch = new_stream();
  begin_capture(origin);
  const Block shared = allocate(8 * kMiB, origin);
  if (branch.registered != nullptr) announce_capture(branch);
  order(origin, branch);
  record_use(shared, branch);
  touch(shared, branch);
  release_unread(shared, origin);
  for (int i = 0; i < 3; ++i) {
    for (const size_t bytes : {4 * kKiB, 8 * kMiB}) {
      use_briefly(bytes, origin);
      use_briefly(bytes, branch);
    }
  }
  order(branch, origin);
  CUgraphExec executable = end_capture_as_executable(origin);
  announce_capture_end(branch);
  churn(branch);
  launch_beside_churn(executable);
  ok(cuGraphExecDestroy(executable));
  require_nothing_leaks();
}

TEST_P(Capture, AUseRecordedOnACapturingStreamHoldsTheBlockForTheGraph) {
  start("capacity:64MiB");
  const Stream owner = new_stream();
  const Stream capturing = new_stream();
  const std::vector<Block> inputs = allocate_many(2, 12 * kMiB, owner);
  finish(owner);
  begin_capture(capturing);
  for (const Block& input : inputs) {
    record_use(input, capturing);
    verify(input, capturing);
  }
  release_unread(inputs[0], owner);
  CUgraphExec executable = end_capture_as_executable(capturing);
  release_unread(inputs[1], owner);
  launch_beside_churn(executable);
  ok(cuGraphExecDestroy(executable));
  require_nothing_leaks();
}

TEST_P(Capture, AUseRecordedBeforeItStillCoversTheEarlierWork) {
  start("capacity:32MiB");
  const Stream owner = new_stream();
  const Stream user = new_stream();
  const Block block = allocate(24 * kMiB, owner);
  finish(owner);
  record_use(block, user);
  verify(block, user);
  begin_capture(user);
  release(block, owner);
  churn(owner);
  ok(cuGraphDestroy(end_capture(user)));
  churn(owner);
  finish(owner);
  require_nothing_leaks();
}

TEST_P(Capture, RunningOutOfMemoryIsPlainAndLeavesItIntact) {
  start("capacity:4GiB,bytes:off");
  const Stream stream = new_stream();
  allocate(3584 * kMiB, stream);
  use_briefly(512 * kMiB, stream);
  for (const CUstreamCaptureMode mode : kModes) {
    begin_capture(stream, mode);
    EXPECT_FALSE(try_allocate(kGiB, stream));
    ok(cuGraphDestroy(end_capture(stream)));
  }
  use_briefly(512 * kMiB, stream);
}

TEST_P(Capture, UsesMemoryThatWasCachedBeforeItOnAFullDevice) {
  start("capacity:64MiB");
  const Stream stream = new_stream();
  use_briefly(64 * kMiB, stream);
  finish(stream);
  begin_capture(stream);
  use_briefly(48 * kMiB, stream);
  CUgraphExec executable = end_capture_as_executable(stream);
  launch(executable, stream);
  ok(cuGraphExecDestroy(executable));
}

TEST_P(Capture, AnotherThreadAllocatesTrimsAndRunsOutWithoutRuiningIt) {
  start("capacity:64MiB");
  const Stream capturing = new_stream();
  const Stream a = new_stream();
  const Stream b = new_stream();
  for (const CUstreamCaptureMode mode : kModes) {
    use_briefly(8 * kMiB, capturing);
    begin_capture(capturing, mode);
    use_briefly(8 * kMiB, capturing);
    std::thread([&] {
      churn(a);
      churn(b);
      EXPECT_FALSE(try_allocate(62 * kMiB, a));
      const vram_status status = vram_trim(0, 0);
      EXPECT_TRUE(status == VRAM_OK || status == VRAM_ERROR_CAPTURE) << vram_last_error();
      EXPECT_EQ(stats().live_blocks, 0U);
    }).join();
    CUgraphExec executable = end_capture_as_executable(capturing);
    launch_beside_churn(executable);
    ok(cuGraphExecDestroy(executable));
    require_nothing_leaks();
  }
}

TEST_P(Capture, OneThatTheAllocatorHasNotSeenIsNotRuinedEither) {
  start("capacity:64MiB");
  const Stream unseen = raw_stream();
  const Stream a = new_stream();
  const Stream b = new_stream();
  use_briefly(8 * kMiB, unseen);
  begin_capture(unseen);
  churn(a);
  churn(b);
  use_briefly(64 * kMiB, a);
  trim();
  ok(cuGraphDestroy(end_capture(unseen)));
}

TEST_P(Capture, TwoAtOnceKeepTheirMemoryApart) {
  start();
  const Stream a = new_stream();
  const Stream b = new_stream();
  begin_capture(a, CU_STREAM_CAPTURE_MODE_RELAXED);
  begin_capture(b, CU_STREAM_CAPTURE_MODE_RELAXED);
  for (const size_t bytes : {4 * kKiB, 8 * kMiB}) {
    EXPECT_FALSE(overlap(use_briefly(bytes, a), use_briefly(bytes, b)));
  }
  for (const Stream& stream : {a, b}) {
    CUgraphExec executable = end_capture_as_executable(stream);
    launch(executable, stream);
    ok(cuGraphExecDestroy(executable));
  }
  require_nothing_leaks();
}

TEST_P(Capture, TwoInARowOnOneStreamKeepTheirMemoryApart) {
  start();
  const Stream stream = new_stream();
  std::vector<CUgraphExec> executables;
  for (int i = 0; i < 2; ++i) {
    begin_capture(stream);
    use_briefly(8 * kMiB, stream);
    executables.push_back(end_capture_as_executable(stream));
  }
  for (CUgraphExec executable : executables) {
    launch(executable, new_stream());
    ok(cuGraphExecDestroy(executable));
  }
  require_nothing_leaks();
}

TEST_P(Capture, AnAbortedOneLeaksNothing) {
  start();
  const Stream stream = new_stream();
  begin_capture(stream);
  const std::vector<Block> blocks = allocate_many(2, 64 * kMiB, stream);
  use_briefly(4 * kKiB, stream);
  ruin_capture(stream);
  release_unread(blocks[0], stream);
  end_ruined_capture(stream);
  release_unread(blocks[1], stream);
  require_nothing_leaks();
  use_briefly(64 * kMiB, stream);
  EXPECT_EQ(stats().pooled.current, 0U);
  EXPECT_GE(stats().cached.current, 64 * kMiB);
}

TEST_P(Capture, CapturingAgainAndAgainDoesNotGrow) {
  start("bytes:off");
  const Stream stream = new_stream();
  for (int i = 0; i < 100; ++i) {
    begin_capture(stream);
    use_briefly(16 * kMiB, stream);
    CUgraphExec executable = end_capture_as_executable(stream);
    launch(executable, stream);
    ok(cuGraphExecDestroy(executable));
    finish(stream);
    vramsim_drain_destructors();
  }
  EXPECT_LE(stats().reserved.peak, 48 * kMiB);
  EXPECT_LE(sim_counts().live_events, 32U);
}

}  // namespace
}  // namespace vram::test
