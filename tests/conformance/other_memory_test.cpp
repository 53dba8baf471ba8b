// The kinds of memory that programs use beside the allocator's, and that the preload library meets.

#include <algorithm>

#include "conformance/support.h"

namespace conformance {
namespace {

using OtherMemory = OnDevice;

class GraphMemory : public OnDevice {
 protected:
  static constexpr size_t kBytes = 64 * kMiB;

  void SetUp() override {
    OnDevice::SetUp();
    if (context == nullptr) return;
    REQUIRE_ATTRIBUTE(MEMORY_POOLS_SUPPORTED);
  }

  // A graph that allocates `memory`, fills its start with ones, and leaves it allocated.
  CUgraph capture_allocation() {
    begin_capture(stream);
    EXPECT_OK(CU(cuMemAllocAsync)(&memory, kBytes, stream));
    fill(memory, kKiB, 1, stream);
    return end_capture(stream);
  }

  static cuuint64_t reserved_for_graphs() {
    cuuint64_t bytes = 0;
    EXPECT_OK(CU(cuDeviceGetGraphMemAttribute)(0, CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, &bytes));
    return bytes;
  }

  CUdeviceptr memory = 0;
};

TEST_F(OtherMemory, PitchedRowsAreAlignedAndCopiedWithoutTheirGaps) {
  constexpr size_t kWidth = 100;
  constexpr size_t kRows = 3;
  CUdeviceptr memory = 0;
  size_t pitch = 0;
  EXPECT_EQ(CU(cuMemAllocPitch)(&memory, &pitch, kWidth, kRows, 3), CUDA_ERROR_INVALID_VALUE);
  ASSERT_OK(CU(cuMemAllocPitch)(&memory, &pitch, kWidth, kRows, 4));
  ASSERT_GT(pitch, kWidth);
  EXPECT_EQ(pitch % attribute(CU_DEVICE_ATTRIBUTE_TEXTURE_PITCH_ALIGNMENT), 0U);
  fill(memory, pitch * kRows, 1, stream);
  EXPECT_OK(CU(cuMemsetD2D8Async)(memory, pitch, 2, kWidth, kRows, stream));
  EXPECT_TRUE(holds(memory + kWidth, pitch - kWidth, 1, stream));

  std::vector<uint8_t> rows(kWidth * kRows);
  const CUDA_MEMCPY2D copy{.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                           .srcDevice = memory,
                           .srcPitch = pitch,
                           .dstMemoryType = CU_MEMORYTYPE_HOST,
                           .dstHost = rows.data(),
                           .dstPitch = kWidth,
                           .WidthInBytes = kWidth,
                           .Height = kRows};
  EXPECT_OK(CU(cuMemcpy2D)(&copy));
  EXPECT_TRUE(rows == std::vector<uint8_t>(rows.size(), 2));
  EXPECT_OK(CU(cuMemFree)(memory));
}

TEST_F(OtherMemory, AnArrayTakesDeviceMemoryAndKeepsItsRows) {
  constexpr size_t kSide = 4096;
  constexpr size_t kBytes = kSide * kSide * sizeof(float);
  const CUDA_ARRAY_DESCRIPTOR shape{kSide, kSide, CU_AD_FORMAT_FLOAT, 1};
  const size_t before = free_bytes();
  CUarray array = nullptr;
  ASSERT_OK(CU(cuArrayCreate)(&array, &shape));
  EXPECT_LT(free_bytes() + kBytes / 2, before);

  const float written[2][2] = {{1, 2}, {3, 4}};
  float read[2] = {};
  const CUDA_MEMCPY2D in{.srcMemoryType = CU_MEMORYTYPE_HOST,
                         .srcHost = written,
                         .srcPitch = sizeof written[0],
                         .dstXInBytes = 8,
                         .dstY = 5,
                         .dstMemoryType = CU_MEMORYTYPE_ARRAY,
                         .dstArray = array,
                         .WidthInBytes = sizeof written[0],
                         .Height = 2};
  const CUDA_MEMCPY2D out{.srcXInBytes = 8,
                          .srcY = 6,
                          .srcMemoryType = CU_MEMORYTYPE_ARRAY,
                          .srcArray = array,
                          .dstMemoryType = CU_MEMORYTYPE_HOST,
                          .dstHost = read,
                          .dstPitch = sizeof read,
                          .WidthInBytes = sizeof read,
                          .Height = 1};
  EXPECT_OK(CU(cuMemcpy2D)(&in));
  EXPECT_OK(CU(cuMemcpy2D)(&out));
  EXPECT_TRUE(std::ranges::equal(read, written[1]));
  EXPECT_OK(CU(cuArrayDestroy)(array));
}

TEST_F(OtherMemory, ManagedMemoryIsKnownAsSuchAndEndsWithAPlainFree) {
  REQUIRE_ATTRIBUTE(MANAGED_MEMORY);
  CUdeviceptr memory = 0;
  EXPECT_EQ(CU(cuMemAllocManaged)(&memory, 0, CU_MEM_ATTACH_GLOBAL), CUDA_ERROR_INVALID_VALUE);
  ASSERT_OK(CU(cuMemAllocManaged)(&memory, kMiB, CU_MEM_ATTACH_GLOBAL));
  unsigned managed = 0;
  EXPECT_OK(CU(cuPointerGetAttribute)(&managed, CU_POINTER_ATTRIBUTE_IS_MANAGED, memory));
  EXPECT_NE(managed, 0U);
  fill(memory, kMiB, 3, stream);
  EXPECT_OK(CU(cuCtxSynchronize)());
  EXPECT_EQ(reinterpret_cast<const uint8_t*>(memory)[kMiB - 1], 3);
  EXPECT_OK(CU(cuMemFree)(memory));
}

TEST_F(OtherMemory, TheProgramsOwnPagesAreRegisteredOnce) {
  REQUIRE_ATTRIBUTE(HOST_REGISTER_SUPPORTED);
  REQUIRE_ATTRIBUTE(CAN_MAP_HOST_MEMORY);
  std::vector<uint8_t> pages(kMiB);
  CUdeviceptr memory = 0;
  ASSERT_OK(CU(cuMemHostRegister)(pages.data(), kMiB, CU_MEMHOSTREGISTER_DEVICEMAP));
  EXPECT_EQ(CU(cuMemHostRegister)(pages.data(), kMiB, 0),
            CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
  ASSERT_OK(CU(cuMemHostGetDevicePointer)(&memory, pages.data(), 0));
  fill(memory, kMiB, 4, stream);
  EXPECT_OK(CU(cuStreamSynchronize)(stream));
  EXPECT_OK(CU(cuMemHostUnregister)(pages.data()));
  EXPECT_EQ(pages.back(), 4);
  EXPECT_EQ(CU(cuMemHostUnregister)(pages.data()), CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
}

TEST_F(OtherMemory, TheCurrentPoolServesUntilItIsDestroyed) {
  REQUIRE_ATTRIBUTE(MEMORY_POOLS_SUPPORTED);
  CUmemoryPool pool = create_pool(0);
  CUdeviceptr memory = 0;
  EXPECT_OK(CU(cuDeviceSetMemPool)(0, pool));
  EXPECT_OK(CU(cuMemAllocAsync)(&memory, kMiB, stream));
  EXPECT_GE(reserved_by(pool), kMiB);
  EXPECT_OK(CU(cuMemPoolDestroy)(pool));
  CUmemoryPool current = nullptr;
  CUmemoryPool usual = nullptr;
  EXPECT_OK(CU(cuDeviceGetMemPool)(&current, 0));
  EXPECT_OK(CU(cuDeviceGetDefaultMemPool)(&usual, 0));
  EXPECT_EQ(current, usual);
}

TEST_F(GraphMemory, OutlivesItsLaunchAndIsCachedUntilATrim) {
  CUgraphExec exec = instantiate(capture_allocation());
  for (int launch = 0; launch < 2; ++launch) {
    EXPECT_OK(CU(cuGraphLaunch)(exec, stream));
    EXPECT_OK(CU(cuDeviceGraphMemTrim)(0));
    EXPECT_TRUE(holds(memory, kKiB, 1, stream));
    EXPECT_GE(reserved_for_graphs(), kBytes);
    EXPECT_OK(CU(cuMemFreeAsync)(memory, stream));
  }
  EXPECT_OK(CU(cuStreamSynchronize)(stream));
  EXPECT_OK(CU(cuDeviceGraphMemTrim)(0));
  EXPECT_LT(reserved_for_graphs(), kBytes);
}

TEST_F(GraphMemory, MustBeFreedBetweenLaunchesUnlessTheGraphDoesIt) {
  for (const int flags : {0, int{CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH}}) {
    CUgraphExec exec = nullptr;
    ASSERT_OK(CU(cuGraphInstantiateWithFlags)(&exec, capture_allocation(), flags));
    EXPECT_OK(CU(cuGraphLaunch)(exec, stream));
    EXPECT_EQ(CU(cuGraphLaunch)(exec, stream) == CUDA_SUCCESS, flags != 0);
  }
}

TEST_F(GraphMemory, ItsGraphHasOneExecutableAtATimeAndNoClone) {
  CUgraph graph = capture_allocation();
  CUgraphExec exec = instantiate(graph);
  CUgraphExec second = nullptr;
  CUgraph clone = nullptr;
  EXPECT_NE(CU(cuGraphInstantiateWithFlags)(&second, graph, 0), CUDA_SUCCESS);
  EXPECT_NE(CU(cuGraphClone)(&clone, graph), CUDA_SUCCESS);
  EXPECT_OK(CU(cuGraphExecDestroy)(exec));
  instantiate(graph);
}

TEST_F(GraphMemory, IsAllThatACaptureMayFreeInStreamOrder) {
  EXPECT_OK(CU(cuMemAllocAsync)(&memory, kMiB, stream));
  begin_capture(stream);
  EXPECT_NE(CU(cuMemFreeAsync)(memory, stream), CUDA_SUCCESS);
  CUgraph graph = nullptr;
  CU(cuStreamEndCapture)(stream, &graph);
}

}  // namespace
}  // namespace conformance
