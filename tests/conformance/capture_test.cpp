#include <chrono>
#include <thread>

#include "conformance/support.h"

namespace conformance {
namespace {

using Capture = OnDevice;
using UserObjects = OnDevice;

CUstreamCaptureMode exchange_mode(CUstreamCaptureMode mode) {
  EXPECT_OK(CU(cuThreadExchangeStreamCaptureMode)(&mode));
  return mode;
}

CUresult try_to_end(CUstream stream) {
  CUgraph graph = nullptr;
  return CU(cuStreamEndCapture)(stream, &graph);
}

// Long enough that a destructor which was due would nearly always have run.
void linger() { std::this_thread::sleep_for(std::chrono::milliseconds(40)); }

TEST_F(Capture, WorkRunsAtEachLaunchAndNotBefore) {
  const CUdeviceptr memory = allocate(kMiB);
  fill(memory, kMiB, 1, stream);
  begin_capture(stream);
  fill(memory, kMiB, 2, stream);
  CUgraph graph = end_capture(stream);
  CUgraphExec exec = instantiate(graph);
  EXPECT_OK(CU(cuGraphDestroy)(graph));
  for (int launch = 0; launch < 2; ++launch) {
    EXPECT_TRUE(holds(memory, kMiB, 1, stream));
    EXPECT_OK(CU(cuGraphLaunch)(exec, stream));
    EXPECT_TRUE(holds(memory, kMiB, 2, stream));
    fill(memory, kMiB, 1, stream);
  }
}

TEST_F(Capture, EachHasAnIdOfItsOwnWhichForkedStreamsShare) {
  CUstream fork = create_stream();
  const CUdeviceptr memory = allocate(2);
  begin_capture(stream);
  const uint64_t id = capture_id(stream);
  fill(memory, 2, 1, stream);
  EXPECT_EQ(capture_status(fork), CU_STREAM_CAPTURE_STATUS_NONE);
  order(stream, fork);
  EXPECT_EQ(capture_id(fork), id);
  fill(memory, 2, 2, fork);
  order(fork, stream);
  EXPECT_OK(CU(cuGraphLaunch)(instantiate(end_capture(stream)), stream));
  EXPECT_EQ(capture_status(fork), CU_STREAM_CAPTURE_STATUS_NONE);
  EXPECT_TRUE(holds(memory, 2, 2, stream));
  begin_capture(stream);
  EXPECT_NE(capture_id(stream), id);
  end_capture(stream);
}

TEST_F(Capture, AnEventThatLivesOnlyWithinItOrdersTwoBranches) {
  CUstream branches[] = {create_stream(), create_stream()};
  const CUdeviceptr memory = allocate(16 * kMiB);
  begin_capture(stream);
  for (CUstream branch : branches) order(stream, branch);
  fill(memory, 16 * kMiB, 1, branches[0]);
  order(branches[0], branches[1]);
  fill(memory, 1, 2, branches[1]);
  order(branches[1], stream);  // which joins the first branch too
  EXPECT_OK(CU(cuGraphLaunch)(instantiate(end_capture(stream)), stream));
  EXPECT_TRUE(holds(memory, 1, 2, stream));
}

TEST_F(Capture, AForkMustBeJoined) {
  CUstream fork = create_stream();
  const CUdeviceptr memory = allocate(1);
  begin_capture(stream);
  order(stream, fork);
  fill(memory, 1, 1, fork);
  EXPECT_EQ(try_to_end(stream), CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
}

TEST_F(Capture, AnUnsafeCallRuinsIt) {
  CUdeviceptr memory = 0;
  begin_capture(stream);
  EXPECT_EQ(CU(cuMemAlloc)(&memory, kMiB), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  EXPECT_EQ(capture_status(stream), CU_STREAM_CAPTURE_STATUS_INVALIDATED);
  EXPECT_EQ(try_to_end(stream), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  EXPECT_EQ(capture_status(stream), CU_STREAM_CAPTURE_STATUS_NONE);
}

TEST_F(Capture, OnlyAGlobalOneBindsOtherThreads) {
  for (const auto mode : {CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, CU_STREAM_CAPTURE_MODE_GLOBAL}) {
    const bool binds = mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
    begin_capture(stream, mode);
    on_another_thread([&] {
      CUdeviceptr memory = 0;
      EXPECT_OK(CU(cuCtxSetCurrent)(context));
      EXPECT_EQ(CU(cuMemAlloc)(&memory, kMiB) != CUDA_SUCCESS, binds);
    });
    EXPECT_EQ(try_to_end(stream) != CUDA_SUCCESS, binds);
  }
}

TEST_F(Capture, ARelaxedThreadMayAllocateFreeAndUseOutsideEvents) {
  CUstream outside = create_stream();
  const CUdeviceptr old_memory = allocate(4 * kMiB);
  begin_capture(stream);
  EXPECT_EQ(exchange_mode(CU_STREAM_CAPTURE_MODE_RELAXED), CU_STREAM_CAPTURE_MODE_GLOBAL);
  const CUdeviceptr memory = allocate(kMiB);
  CUevent event = record(outside);
  EXPECT_OK(CU(cuEventSynchronize)(event));
  EXPECT_OK(CU(cuEventQuery)(event));
  EXPECT_OK(CU(cuMemFree)(old_memory));
  EXPECT_GT(free_bytes(), 0U);
  void* host = nullptr;
  EXPECT_OK(CU(cuMemHostAlloc)(&host, 1, 0));
  EXPECT_EQ(exchange_mode(CU_STREAM_CAPTURE_MODE_GLOBAL), CU_STREAM_CAPTURE_MODE_RELAXED);
  fill(memory, kMiB, 3, stream);
  EXPECT_OK(CU(cuGraphLaunch)(instantiate(end_capture(stream)), stream));
  EXPECT_TRUE(holds(memory, kMiB, 3, stream));
}

TEST_F(Capture, ARelaxedThreadMayMapAndUnmap) {
  REQUIRE_ATTRIBUTE(VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED);
  const size_t page = granularity();
  begin_capture(stream);
  exchange_mode(CU_STREAM_CAPTURE_MODE_RELAXED);
  const Handle handle = create_handle(page);
  EXPECT_OK(CU(cuMemUnmap)(map_anywhere(page, handle), page));
  const CUdeviceptr memory = map_anywhere(page, handle);
  EXPECT_OK(CU(cuMemRelease)(handle));
  fill(memory, page, 4, stream);
  EXPECT_OK(CU(cuGraphLaunch)(instantiate(end_capture(stream)), stream));
  EXPECT_TRUE(holds(memory, page, 4, stream));
}

TEST_F(Capture, ARelaxedThreadMayUseAPoolOnAnotherStream) {
  REQUIRE_ATTRIBUTE(MEMORY_POOLS_SUPPORTED);
  begin_capture(stream);
  exchange_mode(CU_STREAM_CAPTURE_MODE_RELAXED);
  CUstream outside = create_stream();
  CUmemoryPool pool = create_pool(UINT64_MAX);
  const CUdeviceptr memory = allocate_from(pool, kMiB, outside);
  EXPECT_OK(CU(cuMemFreeAsync)(allocate_from(pool, 64 * kMiB, outside), outside));
  EXPECT_OK(CU(cuStreamSynchronize)(outside));
  EXPECT_OK(CU(cuMemPoolTrimTo)(pool, 0));
  fill(memory, kMiB, 5, stream);
  EXPECT_OK(CU(cuGraphLaunch)(instantiate(end_capture(stream)), stream));
  EXPECT_TRUE(holds(memory, kMiB, 5, stream));
}

TEST_F(Capture, ACapturedEventCannotBeQueriedInAnyMode) {
  begin_capture(stream, CU_STREAM_CAPTURE_MODE_RELAXED);
  EXPECT_EQ(CU(cuEventQuery)(record(stream)), CUDA_ERROR_CAPTURED_EVENT);
  try_to_end(stream);
}

TEST_F(Capture, ItCannotWaitForWorkOutsideIt) {
  CUstream outside = create_stream();
  fill(allocate(1), 1, 1, outside);
  CUevent event = record(outside);
  begin_capture(stream, CU_STREAM_CAPTURE_MODE_RELAXED);
  EXPECT_EQ(CU(cuStreamWaitEvent)(stream, event, 0), CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
  try_to_end(stream);
}

TEST_F(Capture, AskingAboutTheLegacyStreamIsHarmless) {
  CUstream blocking = create_stream(CU_STREAM_DEFAULT);
  begin_capture(stream);
  EXPECT_EQ(capture_status(CU_STREAM_LEGACY), CU_STREAM_CAPTURE_STATUS_NONE);
  end_capture(stream);
  begin_capture(blocking);
  CUstreamCaptureStatus status{};
  EXPECT_EQ(CU(cuStreamIsCapturing)(CU_STREAM_LEGACY, &status), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  end_capture(blocking);
}

TEST_F(Capture, AContextSyncRuinsItInAnyMode) {
  begin_capture(stream, CU_STREAM_CAPTURE_MODE_RELAXED);
  EXPECT_EQ(CU(cuCtxSynchronize)(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  EXPECT_EQ(try_to_end(stream), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

TEST_F(Capture, AContextEventRuinsItInAnyMode) {
  if (context_record_event() == nullptr) GTEST_SKIP() << "the driver is older than CUDA 12.5";
  CUevent event = create_event();
  begin_capture(stream, CU_STREAM_CAPTURE_MODE_RELAXED);
  EXPECT_EQ(context_record_event()(context, event), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  EXPECT_EQ(try_to_end(stream), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

TEST_F(UserObjects, OneLastsUntilGraphCloneExecutableAndLaunchesAreGone) {
  static std::atomic<int> destroyed = 0;
  const CUdeviceptr memory = allocate(kMiB);
  CUgraph graph = nullptr;
  CUgraph clone = nullptr;
  begin_capture(stream);
  capture_id(stream, &graph);
  attach_object(graph, destroyed);
  fill(memory, kMiB, 1, stream);
  EXPECT_EQ(end_capture(stream), graph);
  EXPECT_OK(CU(cuGraphClone)(&clone, graph));
  EXPECT_OK(CU(cuGraphDestroy)(graph));
  linger();
  CUgraphExec exec = instantiate(clone);
  EXPECT_OK(CU(cuGraphDestroy)(clone));
  linger();
  EXPECT_OK(CU(cuGraphLaunch)(exec, stream));  // a first launch may set things up, and wait
  Gate gate(stream);
  EXPECT_OK(CU(cuGraphLaunch)(exec, stream));
  EXPECT_OK(CU(cuGraphExecDestroy)(exec));
  linger();
  EXPECT_EQ(destroyed, 0);
  gate.open();
  EXPECT_OK(CU(cuStreamSynchronize)(stream));
  EXPECT_TRUE(eventually([] { return destroyed == 1; }));
}

TEST_F(UserObjects, AnAbortedCaptureReleasesItsOwn) {
  static std::atomic<int> destroyed = 0;
  CUgraph graph = nullptr;
  begin_capture(stream);
  capture_id(stream, &graph);
  attach_object(graph, destroyed);
  EXPECT_NE(CU(cuStreamSynchronize)(stream), CUDA_SUCCESS);
  EXPECT_EQ(try_to_end(stream), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  EXPECT_TRUE(eventually([] { return destroyed == 1; }));
}

}  // namespace
}  // namespace conformance
