#include <climits>
#include <cstdint>
#include <tuple>

#include "api/support/fixture.h"

namespace vram::test {
namespace {

// Starts with a warm cache and live blocks, and ends by showing that bad input changed nothing.
class BadInput : public BackendTest {
 protected:
  void SetUp() override {
    start();
    stream_ = registered_stream();
    small_ = allocate(4 * kKiB, stream_);
    large_ = allocate(8 * kMiB, stream_);
    use_briefly(4 * kKiB, stream_);
    use_briefly(8 * kMiB, stream_);
    before_ = byte_counts();
  }

  void TearDown() override {
    EXPECT_EQ(byte_counts(), before_);
    const std::vector<Block> later = allocate_many(2, 512, stream_);
    EXPECT_NE(later[0].ptr, later[1].ptr);
    release({later[0], later[1], small_, large_}, stream_);
    BackendTest::TearDown();
  }

  void expect_every_use_refused(void* ptr) const {
    vram_ipc_handle handle{};
    EXPECT_TRUE(refused(vram_free(ptr, stream_.raw), VRAM_ERROR_INVALID_POINTER));
    EXPECT_TRUE(refused(vram_free_on(ptr, stream_.registered), VRAM_ERROR_INVALID_POINTER));
    EXPECT_TRUE(refused(vram_free_unordered(ptr), VRAM_ERROR_INVALID_POINTER));
    EXPECT_TRUE(refused(vram_record_use(ptr, stream_.raw), VRAM_ERROR_INVALID_POINTER));
    EXPECT_TRUE(refused(vram_record_use_on(ptr, stream_.registered), VRAM_ERROR_INVALID_POINTER));
    EXPECT_TRUE(refused(vram_ipc_export(&handle, ptr), VRAM_ERROR_INVALID_POINTER));
    EXPECT_TRUE(refused(vram_ipc_close(ptr, stream_.raw), VRAM_ERROR_INVALID_POINTER));
  }

  static std::string complaint_about_freeing(void* ptr) {
    EXPECT_EQ(vram_free(ptr, nullptr), VRAM_ERROR_INVALID_POINTER);
    return vram_last_error();
  }

  Stream stream_;
  Block small_;
  Block large_;

 private:
  using Counts = std::tuple<uint64_t, uint64_t, uint64_t, uint64_t>;
  static Counts byte_counts() {
    const vram_stats now = stats();
    return {now.requested.current, now.allocated.current, now.reserved.current, now.live_blocks};
  }
  Counts before_;
};

INSTANTIATE_TEST_SUITE_P(, BadInput, testing::ValuesIn(backend_variants()), variant_name);

TEST_P(BadInput, SizesNearTheMaximumFailInsteadOfWrapping) {
  for (const size_t bytes : {SIZE_MAX, SIZE_MAX - 3, SIZE_MAX - 510, SIZE_MAX - kMiB,
                             SIZE_MAX - kGiB, SIZE_MAX / 2 + 1, size_t{1} << 48U}) {
    void* ptr = &ptr;
    EXPECT_TRUE(refused(vram_alloc(&ptr, bytes, 0, stream_.raw), VRAM_ERROR_OUT_OF_MEMORY));
    EXPECT_EQ(ptr, nullptr);
    EXPECT_TRUE(refused(vram_alloc_on(&ptr, bytes, stream_.registered), VRAM_ERROR_OUT_OF_MEMORY));
    EXPECT_TRUE(refused(vram_alloc_unordered(&ptr, bytes, 0), VRAM_ERROR_OUT_OF_MEMORY));
    EXPECT_TRUE(refused(vram_reserve(0, bytes), VRAM_ERROR_OUT_OF_MEMORY));
    for (const uint32_t flags : {0U, VRAM_ALLOC_STABLE}) {
      vram_request request = request_for(bytes, stream_, flags);
      request.alignment = kGiB;
      EXPECT_TRUE(refused(vram_alloc_with(&ptr, &request), VRAM_ERROR_OUT_OF_MEMORY));
    }
  }
}

TEST_P(BadInput, ADeviceThatDoesNotExistIsNamed) {
  for (const int device : {1, 77, -2, INT_MAX, INT_MIN}) {
    const std::string number = std::to_string(device);
    const auto no_device = [&](vram_status status) {
      return refused(status, VRAM_ERROR_NO_DEVICE, number);
    };
    void* ptr = &ptr;
    vram_stream* stream = nullptr;
    vram_pool* pool = nullptr;
    vram_stats figures{.size = sizeof(figures)};
    vram_device_info info{.size = sizeof(info)};
    EXPECT_TRUE(no_device(vram_alloc(&ptr, 512, device, nullptr)));
    EXPECT_EQ(ptr, nullptr);
    EXPECT_TRUE(no_device(vram_alloc_unordered(&ptr, 512, device)));
    EXPECT_TRUE(no_device(vram_stream_register(&stream, device, stream_.raw)));
    EXPECT_TRUE(no_device(vram_pool_create(&pool, device)));
    EXPECT_TRUE(no_device(vram_capture_begin(device, stream_.raw, nullptr)));
    EXPECT_TRUE(no_device(vram_capture_end(device, stream_.raw)));
    EXPECT_TRUE(no_device(vram_enable_peer_access(device, 0)));
    EXPECT_TRUE(no_device(vram_enable_peer_access(0, device)));
    EXPECT_TRUE(no_device(vram_trim(device, 0)));
    EXPECT_TRUE(no_device(vram_reserve(device, kMiB)));
    EXPECT_TRUE(no_device(vram_get_stats(&figures, device)));
    EXPECT_TRUE(no_device(vram_get_stream_stats(&figures, device, stream_.raw)));
    EXPECT_TRUE(no_device(vram_reset_peaks(device)));
    EXPECT_TRUE(no_device(vram_get_device_info(&info, device)));
  }
  void* ptr = nullptr;
  EXPECT_TRUE(refused(vram_alloc(&ptr, 512, VRAM_ALL_DEVICES, nullptr), VRAM_ERROR_NO_DEVICE));
}

TEST_P(BadInput, ASecondFreeIsRefused) {
  for (const size_t bytes : {4 * kKiB, 8 * kMiB}) {
    void* freed = use_briefly(bytes, stream_).ptr;
    expect_every_use_refused(freed);
    EXPECT_TRUE(mentions(complaint_about_freeing(freed), "free")) << vram_last_error();
  }
}

TEST_P(BadInput, ASecondFreeIsRefusedWhileTheFirstAwaitsAnotherStream) {
  const Block block = allocate(8 * kMiB, stream_);
  const Stream other = raw_stream();
  order(stream_, other);
  record_use(block, other);
  verify(block, other);
  release(block, stream_);
  expect_every_use_refused(block.ptr);
}

TEST_P(BadInput, APointerInsideABlockIsRefusedAndTheBlockIsNamed) {
  for (const Block& block : {small_, large_}) {
    for (const size_t at : {size_t{1}, size_t{512}, block.bytes / 2, block.bytes - 1}) {
      expect_every_use_refused(offset(block.ptr, at));
    }
    std::ostringstream base;
    base << block.ptr;
    EXPECT_TRUE(mentions(complaint_about_freeing(offset(block.ptr, 512)), base.str()))
        << vram_last_error();
  }
}

TEST_P(BadInput, AForeignPointerIsRefusedAndLeftAlone) {
  int on_the_host = 0;
  expect_every_use_refused(&on_the_host);
  CUdeviceptr from_the_driver = 0;
  ok(cuMemAlloc(&from_the_driver, kMiB));
  for (const CUdeviceptr foreign : {from_the_driver, CUdeviceptr{1}, ~CUdeviceptr{0}}) {
    expect_every_use_refused(pointer(foreign));
  }
  ok(cuMemFree(from_the_driver));
}

TEST_P(BadInput, NullWhereSomethingIsNeededIsRefused) {
  const auto invalid = [](vram_status status) {
    return refused(status, VRAM_ERROR_INVALID_ARGUMENT);
  };
  void* ptr = nullptr;
  const char* text = nullptr;
  const vram_request request = request_for(512, stream_);
  const vram_ipc_handle handle{};
  EXPECT_TRUE(invalid(vram_alloc(nullptr, 512, 0, nullptr)));
  EXPECT_TRUE(invalid(vram_alloc_on(nullptr, 512, stream_.registered)));
  EXPECT_TRUE(invalid(vram_alloc_on(&ptr, 512, nullptr)));
  EXPECT_TRUE(invalid(vram_free_on(small_.ptr, nullptr)));
  EXPECT_TRUE(invalid(vram_record_use_on(small_.ptr, nullptr)));
  EXPECT_TRUE(invalid(vram_alloc_unordered(nullptr, 512, 0)));
  EXPECT_TRUE(invalid(vram_alloc_with(nullptr, &request)));
  EXPECT_TRUE(invalid(vram_alloc_with(&ptr, nullptr)));
  EXPECT_TRUE(invalid(vram_stream_register(nullptr, 0, stream_.raw)));
  EXPECT_TRUE(invalid(vram_pool_create(nullptr, 0)));
  EXPECT_TRUE(invalid(vram_ipc_export(nullptr, large_.ptr)));
  EXPECT_TRUE(invalid(vram_ipc_import(nullptr, nullptr, &handle, 0)));
  EXPECT_TRUE(invalid(vram_ipc_import(&ptr, nullptr, nullptr, 0)));
  EXPECT_TRUE(invalid(vram_get_stats(nullptr, 0)));
  EXPECT_TRUE(invalid(vram_get_stream_stats(nullptr, 0, stream_.raw)));
  EXPECT_TRUE(invalid(vram_describe(nullptr, VRAM_FORMAT_STATS)));
  EXPECT_TRUE(invalid(vram_get_block_info(nullptr, small_.ptr)));
  EXPECT_TRUE(invalid(vram_get_device_info(nullptr, 0)));
  EXPECT_TRUE(invalid(vram_configure(nullptr)));
  EXPECT_TRUE(invalid(vram_get_option(nullptr, "limit")));
  EXPECT_TRUE(invalid(vram_get_option(&text, nullptr)));
}

TEST_P(BadInput, AStructWhoseSizeWasNotSetIsRefused) {
  void* ptr = nullptr;
  const vram_request request{.bytes = 512};
  vram_stats figures{};
  vram_block_info block{};
  vram_device_info device{};
  EXPECT_TRUE(refused(vram_alloc_with(&ptr, &request), VRAM_ERROR_INVALID_ARGUMENT, "size"));
  EXPECT_TRUE(refused(vram_get_stats(&figures, 0), VRAM_ERROR_INVALID_ARGUMENT, "size"));
  EXPECT_TRUE(
      refused(vram_get_block_info(&block, small_.ptr), VRAM_ERROR_INVALID_ARGUMENT, "size"));
  EXPECT_TRUE(refused(vram_get_device_info(&device, 0), VRAM_ERROR_INVALID_ARGUMENT, "size"));
}

TEST_P(BadInput, ABadAlignmentOrAnUnknownFlagIsRefused) {
  void* ptr = nullptr;
  vram_request request = request_for(512, stream_);
  for (const size_t alignment : {size_t{3}, size_t{768}, 2 * kGiB, SIZE_MAX}) {
    request.alignment = alignment;
    EXPECT_TRUE(refused(vram_alloc_with(&ptr, &request), VRAM_ERROR_INVALID_ARGUMENT, "alignment"));
  }
  request = request_for(512, stream_, 0x100);
  EXPECT_TRUE(refused(vram_alloc_with(&ptr, &request), VRAM_ERROR_INVALID_ARGUMENT, "flag"));
}

TEST_P(BadInput, ThePerThreadStreamCannotBeRegistered) {
  vram_stream* stream = nullptr;
  EXPECT_TRUE(refused(vram_stream_register(&stream, 0, CU_STREAM_PER_THREAD),
                      VRAM_ERROR_INVALID_ARGUMENT, "per-thread"));
}

TEST_P(BadInput, ACopyThatRunsPastABlockIsRefused) {
  EXPECT_NE(vram_copy(small_.ptr, large_.ptr, large_.bytes, stream_.raw), VRAM_OK);
  EXPECT_NE(vram_copy(large_.ptr, small_.ptr, large_.bytes, stream_.raw), VRAM_OK);
  EXPECT_NE(vram_copy(offset(large_.ptr, 512), large_.ptr, SIZE_MAX, stream_.raw), VRAM_OK);
  EXPECT_NE(vram_copy(nullptr, large_.ptr, 512, stream_.raw), VRAM_OK);
}

TEST_P(BadInput, AnIpcHandleThatIsNotOneIsRefused) {
  vram_ipc_handle handle{};
  for (const unsigned char filler : {0x00, 0xff}) {
    std::fill(std::begin(handle.opaque), std::end(handle.opaque), filler);
    void* ptr = &ptr;
    EXPECT_TRUE(
        refused(vram_ipc_import(&ptr, nullptr, &handle, 0), VRAM_ERROR_INVALID_ARGUMENT, "handle"));
    EXPECT_EQ(ptr, nullptr);
  }
}

}  // namespace
}  // namespace vram::test
