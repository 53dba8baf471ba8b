#include <set>

#include "conformance/support.h"

namespace conformance {
namespace {

using Driver = OnDevice;
using Contexts = OnDevice;
using Reset = OnDevice;

CUcontext current_context() {
  CUcontext context = nullptr;
  EXPECT_OK(CU(cuCtxGetCurrent)(&context));
  return context;
}

// 0 for an address that the driver does not know.
uint64_t buffer_id(CUdeviceptr address) {
  unsigned long long id = 0;
  CUpointer_attribute wanted = CU_POINTER_ATTRIBUTE_BUFFER_ID;
  void* out = &id;
  EXPECT_OK(CU(cuPointerGetAttributes)(1, &wanted, &out, address));
  return id;
}

CUcontext reset_device() {
  EXPECT_OK(CU(cuDevicePrimaryCtxReset)(0));
  return use_device(0);
}

TEST_F(Driver, LooksFunctionsUpByNameAndVersion) {
  int version = 0;
  EXPECT_OK(CU(cuDriverGetVersion)(&version));
  EXPECT_EQ(entry_point("cuNoSuchFunction"), nullptr);
  EXPECT_EQ(entry_point("cuInit", version + 1000), nullptr);
  EXPECT_EQ(entry_point("cuCtxRecordEvent", 12000), nullptr);
  EXPECT_EQ(context_record_event() != nullptr, version >= 12050);
}

TEST_F(Driver, NamesItsErrors) {
  const char* text = nullptr;
  EXPECT_OK(CU(cuGetErrorName)(CUDA_ERROR_OUT_OF_MEMORY, &text));
  EXPECT_STREQ(text, "CUDA_ERROR_OUT_OF_MEMORY");
  EXPECT_EQ(CU(cuGetErrorString)(static_cast<CUresult>(998), &text), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(text, nullptr);
}

TEST_F(Driver, RefusesADevicePastTheLast) {
  int count = 0;
  CUdevice device = 0;
  EXPECT_OK(CU(cuDeviceGetCount)(&count));
  EXPECT_EQ(CU(cuDeviceGet)(&device, count), CUDA_ERROR_INVALID_DEVICE);
}

TEST_F(Contexts, ANewThreadHasNone) {
  on_another_thread([] {
    CUdeviceptr address = 0;
    EXPECT_EQ(current_context(), nullptr);
    EXPECT_EQ(CU(cuMemAlloc)(&address, 1), CUDA_ERROR_INVALID_CONTEXT);
  });
}

TEST_F(Contexts, RetainingThePrimaryOneDoesNotMakeItCurrent) {
  on_another_thread([&] {
    CUcontext again = nullptr;
    EXPECT_OK(CU(cuDevicePrimaryCtxRetain)(&again, 0));
    EXPECT_EQ(again, context);
    EXPECT_EQ(current_context(), nullptr);
  });
}

TEST_F(Contexts, ThePrimaryOneEndsWithItsLastRelease) {
  unsigned flags = 0;
  int active = 0;
  use_device(0);
  for (const int expected : {1, 0}) {
    EXPECT_OK(CU(cuDevicePrimaryCtxRelease)(0));
    EXPECT_OK(CU(cuDevicePrimaryCtxGetState)(0, &flags, &active));
    EXPECT_EQ(active, expected);
  }
}

TEST_F(Contexts, PushAndPopRestoreTheCurrentOne) {
  CUcontext own = create_context(0);
  CUcontext popped = nullptr;
  EXPECT_OK(CU(cuCtxPushCurrent)(context));
  EXPECT_EQ(current_context(), context);
  EXPECT_OK(CU(cuCtxPopCurrent)(&popped));
  EXPECT_EQ(popped, context);
  EXPECT_EQ(current_context(), own);
  EXPECT_OK(CU(cuCtxDestroy)(own));
  EXPECT_EQ(current_context(), context);
}

TEST_F(Contexts, IdsOfContextsAndTheirDefaultStreamsNeverRepeat) {
  std::set<uint64_t> contexts{context_id(context)};
  std::set<uint64_t> streams{stream_id(nullptr)};
  for (int i = 0; i < 3; ++i) {
    CUcontext own = create_context(0);
    EXPECT_TRUE(contexts.insert(context_id(own)).second);
    EXPECT_TRUE(streams.insert(stream_id(nullptr)).second);
    EXPECT_OK(CU(cuCtxDestroy)(own));
  }
}

TEST_F(Contexts, AStreamAndAnAllocationKnowTheirs) {
  CUcontext own = create_context(0);
  CUcontext found = nullptr;
  const CUdeviceptr address = allocate(kMiB);
  EXPECT_OK(CU(cuStreamGetCtx)(stream, &found));
  EXPECT_EQ(found, context);
  EXPECT_OK(CU(cuStreamGetCtx)(nullptr, &found));
  EXPECT_EQ(found, own);
  EXPECT_OK(CU(cuCtxSetCurrent)(context));
  found = nullptr;
  EXPECT_OK(CU(cuPointerGetAttribute)(&found, CU_POINTER_ATTRIBUTE_CONTEXT, address));
  EXPECT_EQ(found, own);
}

TEST_F(Contexts, ADestroyedOneStaysCurrentToOtherThreadsAndFails) {
  CUcontext own = create_context(0);
  on_another_thread([&] { EXPECT_OK(CU(cuCtxDestroy)(own)); });
  CUdeviceptr address = 0;
  EXPECT_EQ(CU(cuMemAlloc)(&address, 1), CUDA_ERROR_CONTEXT_IS_DESTROYED);
}

TEST_F(Contexts, BufferIdsNeverRepeat) {
  std::set<uint64_t> ids{0};
  for (int i = 0; i < 4; ++i) {
    const CUdeviceptr address = allocate(kMiB);
    EXPECT_TRUE(ids.insert(buffer_id(address)).second);
    EXPECT_OK(CU(cuMemFree)(address));
  }
}

TEST_F(Contexts, DestroyingOneEndsItsDeviceAndPageLockedMemory) {
  CUcontext own = create_context(0);
  void* host = nullptr;
  EXPECT_OK(CU(cuMemAllocHost)(&host, 64));
  const CUdeviceptr addresses[] = {allocate(kMiB), reinterpret_cast<CUdeviceptr>(host)};
  on_another_thread([&] {  // one with no current context
    for (const CUdeviceptr address : addresses) EXPECT_NE(buffer_id(address), 0U);
  });
  EXPECT_OK(CU(cuCtxDestroy)(own));
  for (const CUdeviceptr address : addresses) EXPECT_EQ(buffer_id(address), 0U);
}

TEST_F(Reset, GivesTheContextAndItsDefaultStreamNewIds) {
  const uint64_t old_context = context_id(context);
  const uint64_t old_stream = stream_id(nullptr);
  EXPECT_NE(context_id(reset_device()), old_context);
  EXPECT_NE(stream_id(nullptr), old_stream);
}

TEST_F(Reset, LeavesEarlierRetainsToBeReleasedHarmlessly) {
  const uint64_t id = context_id(reset_device());
  EXPECT_OK(CU(cuDevicePrimaryCtxRelease)(0));
  EXPECT_EQ(context_id(nullptr), id);
}

TEST_F(Reset, EndsDeviceAndPageLockedMemory) {
  void* host = nullptr;
  EXPECT_OK(CU(cuMemAllocHost)(&host, 64));
  const CUdeviceptr addresses[] = {allocate(kMiB), reinterpret_cast<CUdeviceptr>(host)};
  const uint64_t ids[] = {buffer_id(addresses[0]), buffer_id(addresses[1])};
  EXPECT_OK(CU(cuDevicePrimaryCtxReset)(0));
  on_another_thread([&] { EXPECT_NE(buffer_id(addresses[1]), ids[1]); });
  use_device(0);
  EXPECT_NE(buffer_id(addresses[0]), ids[0]);
  EXPECT_NE(buffer_id(addresses[1]), ids[1]);
}

TEST_F(Reset, LeavesPhysicalHandlesToBeReleased) {
  REQUIRE_ATTRIBUTE(VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED);
  const size_t page = granularity();
  const Handle handle = create_handle(page);
  const CUdeviceptr address = map_anywhere(page, handle);
  fill(address, page, 7, stream);
  EXPECT_OK(CU(cuStreamSynchronize)(stream));
  reset_device();
  EXPECT_TRUE(holds(map_anywhere(page, handle), page, 7, nullptr));
  EXPECT_OK(CU(cuMemUnmap)(address, page));
  EXPECT_OK(CU(cuMemAddressFree)(address, page));
  EXPECT_OK(CU(cuMemRelease)(handle));
}

TEST_F(Reset, LeavesPoolMemoryToBeFreed) {
  REQUIRE_ATTRIBUTE(MEMORY_POOLS_SUPPORTED);
  CUmemoryPool pool = create_pool(0);
  const CUdeviceptr address = allocate_from(pool, kMiB, stream);
  EXPECT_OK(CU(cuStreamSynchronize)(stream));
  reset_device();
  EXPECT_GE(reserved_by(pool), kMiB);
  EXPECT_OK(CU(cuMemFree)(address));
  EXPECT_OK(CU(cuMemPoolDestroy)(pool));
}

}  // namespace
}  // namespace conformance
