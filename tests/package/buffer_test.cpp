#include <cuda.h>
#include <gtest/gtest.h>
#include <vramsim.h>

#include <string>
#include <type_traits>
#include <vramalloc/buffer.hpp>

namespace vramalloc {
namespace {

static_assert(!std::is_copy_constructible_v<Buffer> && !std::is_copy_assignable_v<Buffer>);
static_assert(std::is_nothrow_move_constructible_v<Buffer> &&
              std::is_nothrow_move_assignable_v<Buffer> && std::is_nothrow_destructible_v<Buffer>);

constexpr size_t kBytes = 4096;

vram_stats device_stats() {
  vram_stats stats{.size = sizeof stats};
  check(vram_get_stats(&stats, 0));
  return stats;
}

uint64_t live_bytes() { return device_stats().requested.current; }

uint64_t cached_on(CUstream stream) {
  vram_stats stats{.size = sizeof stats};
  check(vram_get_stream_stats(&stats, 0, stream));
  return stats.cached.current;
}

template <typename Action>
Error error_from(Action action) {
  try {
    action();
  } catch (const Error& error) {
    return error;
  }
  return {VRAM_OK, ""};
}

class BufferTest : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_STREQ(vramsim_reset("capacity:1GiB"), nullptr);
    CUcontext context = nullptr;
    ASSERT_EQ(cuInit(0), CUDA_SUCCESS);
    ASSERT_EQ(cuDevicePrimaryCtxRetain(&context, 0), CUDA_SUCCESS);
    ASSERT_EQ(cuCtxSetCurrent(context), CUDA_SUCCESS);
    ASSERT_EQ(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), CUDA_SUCCESS);
    ASSERT_EQ(cuStreamCreate(&other, CU_STREAM_NON_BLOCKING), CUDA_SUCCESS);
  }

  // Work that has not finished, so that a free behind it shows.
  static void occupy(CUstream busy, const Buffer& buffer) {
    vramsim_stall(busy, 0);
    ASSERT_EQ(cuMemsetD8Async(reinterpret_cast<CUdeviceptr>(buffer.data()), 1, buffer.size(), busy),
              CUDA_SUCCESS);
  }

  CUstream stream = nullptr;
  CUstream other = nullptr;
};

TEST_F(BufferTest, OwnsItsBlockUntilItsScopeEnds) {
  {
    const Buffer buffer(kBytes, 0, stream);
    EXPECT_EQ(buffer.size(), kBytes);
    EXPECT_EQ(buffer.as<float>(), buffer.data());
    vram_block_info info{.size = sizeof info};
    check(vram_get_block_info(&info, buffer.data()));
    EXPECT_EQ(info.requested, kBytes);
  }
  EXPECT_EQ(live_bytes(), 0);
}

TEST_F(BufferTest, AnEmptyBufferNeedsNothing) {
  Buffer nothing(0, 0, stream);
  EXPECT_TRUE(nothing.empty() && Buffer().empty());
  EXPECT_EQ(nothing.data(), nullptr);
  EXPECT_NO_THROW(nothing.record_use(other));
  EXPECT_NO_THROW(nothing.reset());
}

TEST_F(BufferTest, AMoveCarriesTheBlockAndItsStream) {
  Buffer source(kBytes, 0, other);
  Buffer target(2 * kBytes, 0, stream);
  void* const block = source.data();
  occupy(other, source);

  target = Buffer(std::move(source));
  EXPECT_TRUE(source.empty());  // NOLINT(bugprone-use-after-move): the state that is promised
  EXPECT_EQ(target.data(), block);
  EXPECT_EQ(live_bytes(), kBytes);

  Buffer& itself = target;
  target = std::move(itself);
  EXPECT_EQ(target.data(), block);

  const uint64_t before = cached_on(other);
  target.reset();
  EXPECT_EQ(cached_on(other), before + kBytes);
}

TEST_F(BufferTest, OnARegisteredStreamAWarmBufferMakesNoDriverCall) {
  vram_stream* registered = nullptr;
  check(vram_stream_register(&registered, 0, stream));
  Buffer(kBytes, registered).reset();

  vramsim_counts before{};
  vramsim_counts after{};
  vramsim_get_counts(&before, -1);
  {
    const Buffer buffer(kBytes, registered);
    EXPECT_NE(buffer.data(), nullptr);
  }
  vramsim_get_counts(&after, -1);
  EXPECT_EQ(after.calls, before.calls);
  EXPECT_EQ(live_bytes(), 0);
}

TEST_F(BufferTest, ARecordedUseHoldsTheMemoryBack) {
  vram_stream* registered = nullptr;
  check(vram_stream_register(&registered, 0, other));
  {
    const Buffer by_handle(kBytes, 0, stream);
    const Buffer by_registration(kBytes, 0, stream);
    by_handle.record_use(other);
    by_registration.record_use_on(registered);
    occupy(other, by_handle);
  }
  EXPECT_EQ(device_stats().pending.current, 2 * kBytes);
}

TEST_F(BufferTest, ReleaseHandsTheBlockOver) {
  void* const block = Buffer(kBytes, 0, stream).release();
  EXPECT_EQ(live_bytes(), kBytes);
  EXPECT_EQ(vram_free(block, stream), VRAM_OK);
}

TEST_F(BufferTest, TheExceptionKeepsItsStatusAndCause) {
  const Error full = error_from([&] { const Buffer buffer(size_t{2} << 30, 0, stream); });
  const std::string cause = vram_last_error();
  const Error absent = error_from([] { const Buffer buffer(kBytes, 99, nullptr); });

  EXPECT_EQ(full.status(), VRAM_ERROR_OUT_OF_MEMORY);
  EXPECT_EQ(full.what(), cause);
  EXPECT_EQ(absent.status(), VRAM_ERROR_NO_DEVICE);
  EXPECT_NE(std::string(absent.what()).find("99"), std::string::npos);
}

TEST_F(BufferTest, AFailedResetKeepsTheBlockAndTheDestructorStaysQuiet) {
  {
    Buffer buffer(kBytes, 0, stream);
    vramsim_fail(nullptr, 1, 1000, CUDA_ERROR_UNKNOWN);
    EXPECT_EQ(error_from([&] { buffer.reset(); }).status(), VRAM_ERROR_DRIVER);
    EXPECT_EQ(buffer.size(), kBytes);
  }
  vramsim_fail(nullptr, 0, 0, 0);
  EXPECT_EQ(live_bytes(), kBytes);
}

TEST_F(BufferTest, ABlockThatIsGoneIsNotFreedAgain) {
  check(vram_configure("guard:512"));
  Buffer overrun(kBytes, 0, stream);
  ASSERT_EQ(cuMemsetD8Async(reinterpret_cast<CUdeviceptr>(overrun.data()), 1, kBytes + 1, stream),
            CUDA_SUCCESS);
  EXPECT_EQ(error_from([&] { overrun.reset(); }).status(), VRAM_ERROR_CORRUPTION);
  EXPECT_TRUE(overrun.empty());

  Buffer stolen(kBytes, 0, stream);
  check(vram_free(stolen.data(), stream));
  EXPECT_EQ(error_from([&] { stolen.reset(); }).status(), VRAM_ERROR_INVALID_POINTER);
  EXPECT_TRUE(stolen.empty());
}

}  // namespace
}  // namespace vramalloc
