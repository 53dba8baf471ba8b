#include "api/support/fixture.h"

namespace vram::test {
namespace {

uint64_t buffer_id(const void* ptr) {
  unsigned long long id = 0;  // NOLINT(google-runtime-int): the driver's type
  ok(cuPointerGetAttribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, address(ptr)));
  return id;
}

struct Notice {
  int device;
  void* ptr;
  size_t bytes;
  uint64_t physical_bytes;
};

void take_notice(void* user, int device, void* ptr, size_t bytes) {
  static_cast<std::vector<Notice>*>(user)->push_back(
      {device, ptr, bytes, sim_counts().physical_bytes});
}

VRAM_TEST_SUITE(StableBlock, backend_variants());

TEST_P(StableBlock, IsOnePhysicalAllocationWithAnExactRangeEvenAfterChurn) {
  start();
  const Stream stream = new_stream();
  churn(stream);
  release_every_other(allocate_many(20, 6 * kMiB, stream), stream);
  for (const size_t bytes : {100 * kMiB, size_t{1000}, 3 * kMiB + 1}) {
    const Block block = allocate_stable(bytes, stream);
    EXPECT_EQ(address(block.ptr) % kPage, 0U);
    EXPECT_EQ(block_info(block.ptr).flags, VRAM_ALLOC_STABLE);
    EXPECT_EQ(block_info(block.ptr).allocated, whole_pages(bytes));
    for (void* inside : {block.ptr, offset(block.ptr, bytes - 1)}) {
      CUdeviceptr base = 0;
      size_t size = 0;
      ok(cuMemGetAddressRange(&base, &size, address(inside)));
      EXPECT_EQ(base, address(block.ptr));
      EXPECT_EQ(size, whole_pages(bytes));
      ok(cuPointerGetAttribute(&base, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, address(inside)));
      ok(cuPointerGetAttribute(&size, CU_POINTER_ATTRIBUTE_RANGE_SIZE, address(inside)));
      EXPECT_EQ(base, address(block.ptr));
      EXPECT_EQ(size, whole_pages(bytes));
      EXPECT_EQ(buffer_id(inside), buffer_id(block.ptr));
    }
    release(block, stream);
  }
}

TEST_P(StableBlock, KeepsItsPagesThroughPressureAndTrims) {
  start("capacity:128MiB");
  const Stream stream = new_stream();
  std::vector<Notice> notices;
  ok(vram_set_release_callback(take_notice, &notices));
  const Block block = allocate_stable(64 * kMiB, stream);
  const uint64_t id = buffer_id(block.ptr);
  churn(stream);
  EXPECT_FALSE(try_allocate(66 * kMiB, stream));
  trim();
  EXPECT_EQ(buffer_id(block.ptr), id);
  EXPECT_TRUE(notices.empty());
  verify(block, stream);
}

TEST_P(StableBlock, ItsOwnerIsToldOnceBeforeItsPagesGo) {
  start("capacity:128MiB,devices:2");
  const Stream stream = new_stream(1);
  std::vector<Notice> notices;
  ok(vram_set_release_callback(take_notice, &notices));
  const Block block = allocate_stable(63 * kMiB, stream);
  release(block, stream);
  use_briefly(128 * kMiB, stream);
  require_nothing_leaks();
  ASSERT_EQ(notices.size(), 1U);
  EXPECT_EQ(notices[0].device, 1);
  EXPECT_EQ(notices[0].ptr, block.ptr);
  EXPECT_EQ(notices[0].bytes, 64 * kMiB);
  EXPECT_GE(notices[0].physical_bytes, 64 * kMiB);

  ok(vram_set_release_callback(nullptr, nullptr));
  release(allocate_stable(kMiB, stream), stream);
  trim();
  EXPECT_EQ(notices.size(), 1U);
}

TEST_P(StableBlock, CountsAgainstTheLimitAndMakesRoomFromTheCache) {
  start("", "limit:64MiB");
  const Stream stream = new_stream();
  use_briefly(64 * kMiB, new_stream());
  const Block block = allocate_stable(48 * kMiB, stream);
  EXPECT_FALSE(try_allocate(request_for(32 * kMiB, stream, VRAM_ALLOC_STABLE), stream));
  EXPECT_LE(sim_counts().peak_physical_bytes, 64 * kMiB);
  release(block, stream);
  require_nothing_leaks();
}

TEST_P(StableBlock, HonoursALargeAlignment) {
  start();
  const Stream stream = new_stream();
  vram_request request = request_for(3 * kMiB, stream, VRAM_ALLOC_STABLE);
  request.alignment = 32 * kMiB;
  for (int i = 0; i < 3; ++i) {
    void* ptr = nullptr;
    const vram_status status = vram_alloc_with(&ptr, &request);
    if (status != VRAM_OK && !backend_is("vmm")) {
      EXPECT_TRUE(refused(status, VRAM_ERROR_UNSUPPORTED, "vmm"));
      continue;
    }
    ok(status);
    EXPECT_EQ(address(ptr) % request.alignment, 0U);
  }
}

TEST_P(StableBlock, AwaitsRecordedUsesAndGraphs) {
  start("capacity:32MiB");
  const Stream a = new_stream();
  const Stream b = new_stream();
  const Block shared = allocate_stable(12 * kMiB, a);
  const Block captured = allocate_stable(12 * kMiB, a);
  finish(a);
  record_use(shared, b);
  verify(shared, b);
  release(shared, a);
  begin_capture(a);
  release(captured, a);
  CUgraphExec executable = end_capture_as_executable(a);
  churn(a);
  trim();
  launch(executable, a);
  ok(cuGraphExecDestroy(executable));
  require_nothing_leaks();
}

}  // namespace
}  // namespace vram::test
