// When queued work runs.

#include <malloc.h>

#include <set>
#include <thread>

#include "sim/support.h"

namespace sim_test {
namespace {

using Timing = Sim;

uint8_t byte_at(CUdeviceptr address) { return *static_cast<uint8_t*>(pointer_to(address)); }

TEST_F(Timing, ByDefaultWorkRunsOnlyWhenWaitedFor) {
  const CUdeviceptr memory = allocate(2);
  fill(memory, 1, 1, a);
  fill(memory + 1, 1, 2, b);
  vramsim_tick(1'000'000);
  EXPECT_NE(byte_at(memory), 1);
  EXPECT_OK(cuStreamSynchronize(b));
  EXPECT_EQ(byte_at(memory + 1), 2);
  EXPECT_NE(byte_at(memory), 1);
  EXPECT_EQ(cuStreamQuery(a), CUDA_ERROR_NOT_READY);
}

TEST_F(Timing, WorkCompletesLagTicksLate) {
  start("lag:3");
  const CUdeviceptr memory = allocate(1);
  fill(memory, 1, 1, a);
  CUevent first = record(a);
  vramsim_tick(2);
  fill(memory, 1, 2, a);
  EXPECT_EQ(cuEventQuery(first), CUDA_ERROR_NOT_READY);
  vramsim_tick(1);
  EXPECT_OK(cuEventQuery(first));
  EXPECT_EQ(byte_at(memory), 1);
  vramsim_tick(2);
  EXPECT_EQ(byte_at(memory), 2);
  EXPECT_EQ(counts().host_syncs, 0U);
}

TEST_F(Timing, WithNoLagWorkCompletesAtOnce) {
  start("lag:0");
  const CUdeviceptr memory = allocate(1);
  fill(memory, 1, 9, a);
  EXPECT_EQ(byte_at(memory), 9);
}

TEST_F(Timing, APollingLoopGetsThereAndIsOneHostSync) {
  use(allocate(1), 1, a);
  CUevent event = record(a);
  while (cuEventQuery(event) == CUDA_ERROR_NOT_READY) {
  }
  EXPECT_EQ(counts().host_syncs, 1U);
}

TEST_F(Timing, OccasionalQueriesAreNoSyncButStillGetThere) {
  const CUdeviceptr memory = allocate(2);
  use(memory, 1, a);
  int queries = 0;
  for (; cuStreamQuery(a) == CUDA_ERROR_NOT_READY; ++queries) use(memory + 1, 1, b);
  EXPECT_GT(queries, 1000);
  EXPECT_EQ(counts().host_syncs, 0U);
}

TEST_F(Timing, AStallHoldsLaterWorkAndWhatWaitsForIt) {
  start("lag:0");
  CUevent before = record(a);
  vramsim_stall(a, 0);
  order(a, b);
  EXPECT_OK(cuEventQuery(before));
  EXPECT_EQ(cuStreamQuery(b), CUDA_ERROR_NOT_READY);
  EXPECT_OK(cuStreamSynchronize(b));
  CUevent later = record(a);
  EXPECT_EQ(cuEventQuery(later), CUDA_ERROR_NOT_READY);
  vramsim_resume(a);
  EXPECT_OK(cuEventQuery(later));
}

TEST_F(Timing, ABlockingStallHoldsTheHostUntilResumed) {
  vramsim_stall(a, 1);
  CUevent event = record(a);
  for (int i = 0; i < 500; ++i) ASSERT_EQ(cuEventQuery(event), CUDA_ERROR_NOT_READY);
  std::atomic<bool> resumed = false;
  std::thread resumer([&] {
    EXPECT_TRUE(eventually([] { return counts().host_syncs == 2; }));
    resumed = true;
    vramsim_resume(a);
  });
  EXPECT_OK(cuEventSynchronize(event));
  EXPECT_TRUE(resumed);
  resumer.join();
}

TEST_F(Timing, TheSeedChoosesAmongLegalOrders) {
  const auto last_writer = [&](int seed, bool ordered) {
    start("seed:" + std::to_string(seed));
    const CUdeviceptr memory = allocate(1);
    fill(memory, 1, 1, a);
    if (ordered) order(a, b);
    fill(memory, 1, 2, b);
    EXPECT_OK(cuCtxSynchronize());
    return byte_at(memory);
  };
  std::set<int> winners;
  for (int seed = 0; seed < 12; ++seed) {
    const int winner = last_writer(seed, false);
    winners.insert(winner);
    EXPECT_EQ(last_writer(seed, false), winner);
    EXPECT_EQ(last_writer(seed, true), 2);
  }
  EXPECT_EQ(winners.size(), 2U);
}

TEST_F(Timing, UnmapAndSetAccessWaitOnlyInTheSecondMode) {
  for (const bool waits : {false, true}) {
    start(waits ? "unmap_waits:on" : "");
    const CUdeviceptr busy = allocate(1);
    const CUresult expected = waits ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
    use(busy, 1, a);
    const CUdeviceptr mapped = map_anywhere(kPage, create_handle(kPage));
    EXPECT_EQ(cuStreamQuery(a), expected);
    use(busy, 1, a);
    EXPECT_OK(cuMemUnmap(mapped, kPage));
    EXPECT_EQ(cuStreamQuery(a), expected);
  }
}

TEST_F(Timing, RecordingAgainAfterNewWorkMovesTheEvent) {
  CUevent event = record(a);
  EXPECT_OK(cuEventRecord(event, a));
  use(allocate(1), 1, b);
  EXPECT_OK(cuEventRecord(event, a));
  EXPECT_OK(cuEventQuery(event));
  EXPECT_OK(cuEventRecord(event, b));
  EXPECT_EQ(cuEventQuery(event), CUDA_ERROR_NOT_READY);
  EXPECT_OK(cuEventRecord(event, a));
  order(b, a);
  EXPECT_OK(cuEventRecord(event, a));
  EXPECT_EQ(cuEventQuery(event), CUDA_ERROR_NOT_READY);
}

TEST_F(Timing, AHostFunctionMayNotCallTheDriver) {
  CUresult inside = CUDA_SUCCESS;
  const CUhostFn call = [](void* out) { *static_cast<CUresult*>(out) = cuCtxSynchronize(); };
  EXPECT_OK(cuLaunchHostFunc(a, call, &inside));
  EXPECT_OK(cuStreamSynchronize(a));
  EXPECT_EQ(inside, CUDA_ERROR_NOT_PERMITTED);
  EXPECT_EQ(findings(), "misuse");
}

// The hardest case for the simulator's own memory: the host never waits, so no work is ever known
// to have finished.
TEST_F(Timing, HostMemoryStaysFlatWhileStreamsComeAndGo) {
  constexpr int kThreads = 4;
  const CUdeviceptr memory = allocate(kThreads * kPage);
  uint64_t blocks[kThreads];
  for (int i = 0; i < kThreads; ++i) blocks[i] = begin(memory + i * kPage, kPage);
  const auto churn = [&](int thread) {
    EXPECT_OK(cuCtxSetCurrent(context));
    for (int round = 0; round < 700; ++round) {
      CUstream passing = create_stream();
      vramsim_block_access(blocks[thread], passing);
      if (round % 8 == 0) order(passing, a);
      fill(memory + thread * kPage, 8, 1, a);
      EXPECT_OK(cuStreamDestroy(passing));
    }
  };
  size_t heap[3] = {};
  for (size_t& bytes : heap) {
    std::vector<std::thread> threads;
    for (int i = 0; i < kThreads; ++i) threads.emplace_back(churn, i);
    for (std::thread& thread : threads) thread.join();
    bytes = mallinfo2().uordblks;
    if (bytes == 0) break;
  }
  EXPECT_EQ(findings(), "");
  if (heap[0] == 0) GTEST_SKIP() << "a sanitizer has replaced malloc, so its use cannot be read";
  EXPECT_LT(heap[2], heap[1] + heap[1] / 8);
}

}  // namespace
}  // namespace sim_test
