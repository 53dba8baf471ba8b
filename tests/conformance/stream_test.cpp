#include <set>

#include "conformance/support.h"

namespace conformance {
namespace {

using Streams = OnDevice;
using Events = OnDevice;

TEST_F(Streams, IdsNeverRepeatThoughHandlesMay) {
  std::set<uint64_t> ids{stream_id(CU_STREAM_LEGACY), stream_id(stream)};
  for (int i = 0; i < 20; ++i) {
    CUstream passing = create_stream();
    EXPECT_TRUE(ids.insert(stream_id(passing)).second);
    EXPECT_OK(CU(cuStreamDestroy)(passing));
  }
}

TEST_F(Streams, ThePerThreadHandleNamesAnotherStreamOnEachThread) {
  std::set<uint64_t> ids{stream_id(CU_STREAM_LEGACY), stream_id(CU_STREAM_PER_THREAD)};
  for (int i = 0; i < 2; ++i) {
    on_another_thread([&] {
      EXPECT_OK(CU(cuCtxSetCurrent)(context));
      ids.insert(stream_id(CU_STREAM_PER_THREAD));
    });
  }
  EXPECT_EQ(ids.size(), 4U);
}

TEST_F(Streams, WhatZeroMeansIsChosenWhenAFunctionIsLookedUp) {
  const auto per_thread_id = reinterpret_cast<decltype(&cuStreamGetId)>(
      entry_point("cuStreamGetId", 12000, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM));
  unsigned long long id = 0;
  EXPECT_OK(per_thread_id(nullptr, &id));
  EXPECT_EQ(id, stream_id(CU_STREAM_PER_THREAD));
  EXPECT_EQ(stream_id(nullptr), stream_id(CU_STREAM_LEGACY));
}

TEST_F(Streams, WorkRunsInOrder) {
  const CUdeviceptr memory = allocate(kMiB);
  Gate gate(stream);
  for (uint8_t value = 1; value <= 5; ++value) fill(memory, kMiB, value, stream);
  EXPECT_EQ(CU(cuStreamQuery)(stream), CUDA_ERROR_NOT_READY);
  gate.open();
  EXPECT_TRUE(holds(memory, kMiB, 5, stream));
  EXPECT_OK(CU(cuStreamQuery)(stream));
}

TEST_F(Streams, TheLegacyStreamAndBlockingOnesWaitForEachOther) {
  for (CUstream blocking : {create_stream(CU_STREAM_DEFAULT), CU_STREAM_PER_THREAD}) {
    for (const bool legacy_first : {true, false}) {
      Gate gate(legacy_first ? CU_STREAM_LEGACY : blocking);
      CUevent later = record(legacy_first ? blocking : CU_STREAM_LEGACY);
      EXPECT_EQ(CU(cuEventQuery)(later), CUDA_ERROR_NOT_READY);
      gate.open();
      EXPECT_OK(CU(cuEventSynchronize)(later));
    }
  }
}

TEST_F(Streams, DestroyingOneReturnsAtOnceAndItsWorkStillRuns) {
  const CUdeviceptr memory = allocate(kMiB);
  Gate gate(stream);
  fill(memory, kMiB, 3, stream);
  CUevent last = record(stream);
  EXPECT_OK(CU(cuStreamDestroy)(stream));
  EXPECT_EQ(CU(cuEventQuery)(last), CUDA_ERROR_NOT_READY);
  gate.open();
  EXPECT_OK(CU(cuEventSynchronize)(last));
  EXPECT_TRUE(holds(memory, kMiB, 3, create_stream()));
}

TEST_F(Streams, AContextSyncCoversNonBlockingOnes) {
  bool ran = false;
  const CUhostFn note = [](void* flag) { *static_cast<bool*>(flag) = true; };
  EXPECT_OK(CU(cuLaunchHostFunc)(stream, note, &ran));
  EXPECT_OK(CU(cuCtxSynchronize)());
  EXPECT_TRUE(ran);
}

TEST_F(Events, OneThatWasNeverRecordedIsComplete) {
  CUevent event = create_event();
  EXPECT_OK(CU(cuEventQuery)(event));
  EXPECT_OK(CU(cuStreamWaitEvent)(stream, event, 0));
  EXPECT_OK(CU(cuStreamSynchronize)(stream));
}

TEST_F(Events, PollingAloneGetsThere) {
  Gate gate(stream);
  CUevent event = record(stream);
  EXPECT_EQ(CU(cuEventQuery)(event), CUDA_ERROR_NOT_READY);
  gate.open();
  EXPECT_TRUE(eventually([&] { return CU(cuEventQuery)(event) == CUDA_SUCCESS; }));
}

TEST_F(Events, AWaitKeepsItsMeaningWhenTheEventIsRecordedAgainOrDestroyed) {
  const CUdeviceptr memory = allocate(kMiB);
  CUstream waiting = create_stream();
  CUstream idle = create_stream();
  Gate gate(stream);
  fill(memory, kMiB, 1, stream);
  CUevent event = record(stream);
  EXPECT_OK(CU(cuStreamWaitEvent)(waiting, event, 0));
  EXPECT_OK(CU(cuEventRecord)(event, idle));
  EXPECT_OK(CU(cuEventDestroy)(event));
  fill(memory, kMiB, 2, waiting);
  EXPECT_EQ(CU(cuStreamQuery)(waiting), CUDA_ERROR_NOT_READY);
  gate.open();
  EXPECT_OK(CU(cuCtxSynchronize)());
  EXPECT_TRUE(holds(memory, kMiB, 2, waiting));
}

TEST_F(Events, OneRecordedAfterAWaitCoversWhatWasWaitedFor) {
  CUstream waiting = create_stream();
  Gate gate(stream);
  order(stream, waiting);
  CUevent event = record(waiting);
  EXPECT_EQ(CU(cuEventQuery)(event), CUDA_ERROR_NOT_READY);
  gate.open();
  EXPECT_OK(CU(cuEventSynchronize)(event));
}

TEST_F(Events, RecordingNeedsOneContextButWaitingDoesNot) {
  create_context(0);
  CUevent foreign = create_event();
  CUstream waiting = create_stream();
  EXPECT_NE(CU(cuEventRecord)(foreign, stream), CUDA_SUCCESS);
  EXPECT_OK(CU(cuCtxPushCurrent)(context));
  Gate gate(stream);
  CUevent event = record(stream);
  EXPECT_OK(CU(cuCtxPopCurrent)(nullptr));
  EXPECT_OK(CU(cuStreamWaitEvent)(waiting, event, 0));
  CUevent later = record(waiting);
  EXPECT_EQ(CU(cuEventQuery)(later), CUDA_ERROR_NOT_READY);
  gate.open();
  EXPECT_OK(CU(cuEventSynchronize)(later));
  EXPECT_OK(CU(cuEventQuery)(event));
}

TEST_F(Events, AContextEventCoversEveryStreamEvenADestroyedOne) {
  if (context_record_event() == nullptr) GTEST_SKIP() << "the driver is older than CUDA 12.5";
  for (const bool destroyed : {false, true}) {
    CUevent event = create_event();
    Gate gate(stream);
    if (destroyed) EXPECT_OK(CU(cuStreamDestroy)(stream));
    EXPECT_OK(context_record_event()(context, event));
    EXPECT_EQ(CU(cuEventQuery)(event), CUDA_ERROR_NOT_READY) << "destroyed: " << destroyed;
    gate.open();
    EXPECT_OK(CU(cuEventSynchronize)(event));
  }
}

}  // namespace
}  // namespace conformance
