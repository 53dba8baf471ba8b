#include <unistd.h>

#include "api/support/fixture.h"
#include "api/support/process.h"

namespace vram::test {
namespace {

// Nothing can be checked on a lost device, so each case loses it in a child.
VRAM_TEST_SUITE(StickyError, backend_variants());

TEST_P(StickyError, OnceSeenIsReportedByEveryLaterCallEvenCacheHits) {
  for (const CUresult sticky :
       {CUDA_ERROR_ILLEGAL_ADDRESS, CUDA_ERROR_LAUNCH_TIMEOUT, CUDA_ERROR_ASSERT,
        CUDA_ERROR_MISALIGNED_ADDRESS, CUDA_ERROR_LAUNCH_FAILED}) {
    const int code = run_in_child([&] {
      start();
      const char* name = nullptr;
      ok(cuGetErrorName(sticky, &name));
      const auto lost = [&](vram_status status) {
        return refused(status, VRAM_ERROR_DEVICE_LOST, name);
      };
      const Stream stream = registered_stream();
      const Block live = allocate(4 * kKiB, stream);
      use_briefly(4 * kKiB, stream);
      vramsim_fail(nullptr, 1, 1, sticky);
      void* ptr = nullptr;
      EXPECT_TRUE(lost(vram_alloc_on(&ptr, 64 * kMiB, stream.registered)));
      EXPECT_TRUE(lost(vram_alloc_on(&ptr, 4 * kKiB, stream.registered)));
      EXPECT_EQ(ptr, nullptr);
      EXPECT_TRUE(lost(vram_alloc(&ptr, 4 * kKiB, 0, stream.raw)));
      EXPECT_TRUE(lost(vram_alloc_unordered(&ptr, 4 * kKiB, 0)));
      EXPECT_TRUE(lost(vram_free_on(live.ptr, stream.registered)));
      EXPECT_TRUE(lost(vram_trim(0, 0)));
      cuDevicePrimaryCtxReset(0);
      EXPECT_TRUE(lost(vram_alloc(&ptr, 4 * kKiB, 0, nullptr)));
    });
    EXPECT_EQ(code, 0) << sticky;
  }
}

TEST_P(StickyError, AtAnyPointOfAMissIsReportedAndNeverTakenForOutOfMemory) {
  constexpr int kNeverStruck = 42;
  int code = 0;
  uint64_t nth = 0;
  while (code == 0) {
    ++nth;
    code = run_in_child([&] {
      start("capacity:48MiB");
      const Stream a = registered_stream();
      const Stream b = registered_stream();
      release_every_other(allocate_many(4, 12 * kMiB, a), a);
      vramsim_fail(nullptr, nth, 1, CUDA_ERROR_ILLEGAL_ADDRESS);
      void* ptr = nullptr;
      const vram_status status = vram_alloc_on(&ptr, 24 * kMiB, b.registered);
      if (vramsim_failed_function() == nullptr) _exit(kNeverStruck);
      EXPECT_TRUE(status == VRAM_OK || status == VRAM_ERROR_DEVICE_LOST) << vram_last_error();
      EXPECT_EQ(vram_alloc_on(&ptr, 512, a.registered), VRAM_ERROR_DEVICE_LOST);
    });
  }
  EXPECT_EQ(code, kNeverStruck) << "call " << nth;
  EXPECT_GT(nth, 2U);
}

}  // namespace
}  // namespace vram::test
