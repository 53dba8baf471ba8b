#include <algorithm>
#include <array>
#include <cstring>
#include <set>
#include <thread>

#include "api/support/fixture.h"

namespace vram::test {
namespace {

VRAM_TEST_SUITE(Allocation, backend_variants());

TEST_P(Allocation, NeedsNoSetUpAndLeavesNoContextCurrent) {
  start_cold();
  void* ptr = nullptr;
  ok(vram_alloc(&ptr, kMiB, 0, nullptr));
  EXPECT_EQ(current_context(), nullptr);
  use_device(0);
  const Stream legacy = default_stream(nullptr);
  release(adopt(ptr, kMiB, legacy), legacy);
  EXPECT_EQ(device_info().backend, GetParam().backend);
  require_nothing_leaks();
}

TEST_P(Allocation, BlocksOfEverySizeAreAlignedDisjointAndKeepTheirBytes) {
  start();
  const Stream stream = new_stream();
  std::vector<Block> blocks;
  for (size_t power = 2; power <= 16 * kMiB; power *= 2) {
    for (const size_t bytes : {power - 1, power, power + 1}) {
      const Block block = allocate(bytes, stream);
      EXPECT_EQ(address(block.ptr) % 512, 0U) << bytes;
      for (const Block& other : blocks) EXPECT_FALSE(overlap(block, other)) << bytes;
      blocks.push_back(block);
    }
  }
  release(blocks, stream);
  require_nothing_leaks();
}

TEST_P(Allocation, SizeZeroGivesNullAndFreeingNullDoesNothing) {
  start();
  const Stream stream = registered_stream();
  const vram_request request = request_for(0, stream, VRAM_ALLOC_STABLE);
  int garbage = 0;
  std::array<void*, 5> out{};
  out.fill(&garbage);
  ok(vram_alloc(&out.at(0), 0, 0, stream.raw));
  ok(vram_alloc(&out.at(1), 0, 0, stream.raw));
  ok(vram_alloc_on(&out.at(2), 0, stream.registered));
  ok(vram_alloc_unordered(&out.at(3), 0, 0));
  ok(vram_alloc_with(&out.at(4), &request));
  for (void* ptr : out) EXPECT_EQ(ptr, nullptr);
  ok(vram_free(nullptr, stream.raw));
  ok(vram_free_on(nullptr, stream.registered));
  ok(vram_free_unordered(nullptr));
  EXPECT_EQ(stats().live_blocks, 0U);
  EXPECT_EQ(stats().reserved.peak, 0U);
}

TEST_P(Allocation, ACachedBlockIsSplitAndMergedWithoutTheDriver) {
  start();
  const Stream stream = new_stream();
  const Block whole = use_briefly(32 * kMiB, stream);
  const uint64_t calls = sim_counts().memory_calls;
  const std::vector<Block> halves = allocate_many(2, 16 * kMiB, stream);
  for (const Block& half : halves) EXPECT_TRUE(overlap(half, whole));
  release(halves, stream);
  EXPECT_EQ(allocate(32 * kMiB, stream).ptr, whole.ptr);
  EXPECT_EQ(sim_counts().memory_calls, calls);
}

TEST_P(Allocation, SmallBlocksShareAPageButNotWithLargeOnes) {
  start();
  const Stream stream = new_stream();
  const Block large = allocate(3 * kMiB, stream);
  const uint64_t reserved = stats().reserved.current;
  for (const Block& small : allocate_many(100, 1000, stream)) {
    EXPECT_NE(address(small.ptr) / kPage, address(large.ptr) / kPage);
    EXPECT_NE(address(small.ptr) / kPage, (address(large.ptr) + large.bytes - 1) / kPage);
  }
  EXPECT_LE(stats().reserved.current, reserved + kPage);
}

TEST_P(Allocation, HonoursEveryAlignmentUpToAGibibyte) {
  start("capacity:16GiB,bytes:off");
  const Stream stream = new_stream();
  std::vector<Block> blocks = {allocate(512, stream)};
  for (size_t alignment = 1; alignment <= kGiB; alignment *= 2) {
    for (const size_t bytes : {size_t{700}, 3 * kMiB + 1}) {
      vram_request request = request_for(bytes, stream);
      request.alignment = alignment;
      blocks.push_back(allocate(request, stream));
      EXPECT_EQ(address(blocks.back().ptr) % std::max<size_t>(alignment, 512), 0U) << alignment;
      ok(vram_check());
    }
  }
  release(blocks, stream);
  require_nothing_leaks();
}

TEST_P(Allocation, ABlockMayBeFreedInAnyWayWhicheverWayItCame) {
  start();
  const Stream registered = registered_stream();
  Stream raw = registered;
  raw.registered = nullptr;
  for (const size_t bytes : {4 * kKiB, 6 * kMiB}) {
    for (int way = 0; way < 3; ++way) {
      for (const Block& block :
           {allocate(bytes, raw), allocate(bytes, registered), allocate_unordered(bytes, raw)}) {
        if (way == 0) release(block, raw);
        if (way == 1) release(block, registered);
        if (way == 2) release_unordered(block);
      }
      EXPECT_EQ(stats().live_blocks, 0U);
    }
  }
  require_nothing_leaks();
}

TEST_P(Allocation, LookUpFindsABlockFromAnyOfItsBytes) {
  start("devices:2");
  const Stream stream = new_stream(1);
  allocate_many(3, 1000, stream);
  for (const size_t bytes : {size_t{1000}, 5 * kMiB + 3}) {
    const Block block = allocate(bytes, stream);
    for (const size_t at : {size_t{0}, size_t{1}, bytes / 2, bytes - 1}) {
      const vram_block_info info = block_info(offset(block.ptr, at));
      EXPECT_EQ(info.base, block.ptr);
      EXPECT_EQ(info.requested, bytes);
      EXPECT_GE(info.allocated, bytes);
      EXPECT_EQ(info.allocated % 512, 0U);
      EXPECT_EQ(info.device, 1);
      EXPECT_EQ(info.flags, 0U);
    }
    release(block, stream);
    vram_block_info info{.size = sizeof(info)};
    EXPECT_TRUE(refused(vram_get_block_info(&info, block.ptr), VRAM_ERROR_INVALID_POINTER));
  }
}

TEST_P(Allocation, DeviceInfoDescribesTheDevice) {
  start("capacity:1GiB", "limit:25%");
  const vram_device_info info = device_info();
  EXPECT_EQ(info.backend, GetParam().backend);
  EXPECT_STRNE(info.backend_reason, "");
  EXPECT_EQ(info.total_bytes, kGiB);
  EXPECT_EQ(info.limit_bytes, 256 * kMiB);
  EXPECT_EQ(info.page_bytes, kPage);
}

using BackendChoice = ApiTest;

TEST_F(BackendChoice, IsVmmWhereItWorks) {
  start();
  EXPECT_STREQ(device_info().backend, "vmm");
  EXPECT_EQ(sim_counts().physical_bytes, 0U) << "the probe kept memory";
}

TEST_F(BackendChoice, FallsBackToMallocAndSaysWhy) {
  start("vmm:off");
  const vram_device_info info = device_info();
  EXPECT_STREQ(info.backend, "malloc");
  EXPECT_GT(std::strlen(info.backend_reason), 10U);
  use_briefly(8 * kMiB, raw_stream());
}

TEST_F(BackendChoice, FallsBackWhenTheDeviceClaimsVmmButRefusesIt) {
  start();
  vramsim_fail("cuMemCreate", 1, 1000, CUDA_ERROR_NOT_SUPPORTED);
  use_briefly(8 * kMiB, raw_stream());
  const vram_device_info info = device_info();
  EXPECT_STREQ(info.backend, "malloc");
  EXPECT_TRUE(mentions(info.backend_reason, "cuMemCreate")) << info.backend_reason;
}

TEST_F(BackendChoice, DoesNotDependOnHowFullTheDeviceIsAtTheStart) {
  start();
  ASSERT_TRUE(vramsim_set_outside_bytes(0, 256 * kMiB));
  const Stream stream = raw_stream();
  EXPECT_FALSE(try_allocate(kMiB, stream));
  ASSERT_TRUE(vramsim_set_outside_bytes(0, 0));
  use_briefly(kMiB, stream);
  EXPECT_STREQ(device_info().backend, "vmm");
}

TEST_F(BackendChoice, ANamedBackendThatTheDeviceLacksIsRefusedNotReplaced) {
  start("vmm:off,pools:off");
  void* ptr = nullptr;
  for (const std::string backend : {"vmm", "async"}) {
    configure("backend:" + backend);
    EXPECT_TRUE(
        refused(vram_alloc(&ptr, kMiB, 0, nullptr), VRAM_ERROR_UNSUPPORTED, "backend:auto"));
  }
  configure("backend:malloc");
  use_briefly(kMiB, raw_stream());
}

TEST_F(BackendChoice, PagesFollowTheDriversGranularity) {
  start("granularity:8MiB");
  const Stream stream = raw_stream();
  const std::vector<Block> blocks = {allocate(100, stream), allocate(9 * kMiB, stream)};
  EXPECT_EQ(device_info().page_bytes, 8 * kMiB);
  release(blocks, stream);
  require_nothing_leaks();
}

using Library = ApiTest;

TEST_F(Library, VersionMatchesTheHeader) {
  EXPECT_EQ(vram_version(), std::to_string(VRAM_VERSION_MAJOR) + "." +
                                std::to_string(VRAM_VERSION_MINOR) + "." +
                                std::to_string(VRAM_VERSION_PATCH));
}

TEST_F(Library, EveryStatusHasItsOwnName) {
  std::set<std::string> names;
  for (int status = VRAM_OK; status <= VRAM_ERROR_CORRUPTION + 1; ++status) {
    EXPECT_TRUE(names.insert(vram_status_name(static_cast<vram_status>(status))).second) << status;
  }
  EXPECT_STREQ(vram_status_name(VRAM_OK), "VRAM_OK");
  EXPECT_STREQ(vram_status_name(VRAM_ERROR_OUT_OF_MEMORY), "VRAM_ERROR_OUT_OF_MEMORY");
  EXPECT_STREQ(vram_status_name(VRAM_ERROR_CORRUPTION), "VRAM_ERROR_CORRUPTION");
}

TEST_F(Library, TheLastErrorBelongsToItsThreadAndOutlivesSuccesses) {
  start();
  EXPECT_STREQ(vram_last_error(), "");
  EXPECT_TRUE(refused(vram_configure("first:1"), VRAM_ERROR_INVALID_OPTION, "first"));
  const char* message = vram_last_error();
  std::thread([] {
    EXPECT_STREQ(vram_last_error(), "");
    EXPECT_TRUE(refused(vram_configure("second:1"), VRAM_ERROR_INVALID_OPTION, "second"));
  }).join();
  use_briefly(kMiB, raw_stream());
  EXPECT_TRUE(mentions(message, "first"));
  EXPECT_STREQ(vram_last_error(), message);
}

TEST_F(Library, AcceptsTheLargerStructsOfALaterHeader) {
  start();
  struct {
    vram_request known;
    uint64_t later;
  } request{{.size = sizeof(request), .bytes = 1000}};
  void* ptr = nullptr;
  ok(vram_alloc_with(&ptr, &request.known));
  struct {
    vram_stats known;
    uint64_t later;
  } figures{{.size = sizeof(figures)}};
  ok(vram_get_stats(&figures.known, 0));
  EXPECT_EQ(figures.known.requested.current, 1000U);
  EXPECT_EQ(figures.later, 0U);
}

TEST_F(Library, NeverWritesPastTheSizeAStructDeclares) {
  start();
  allocate(1000, raw_stream());
  vram_stats figures{.size = offsetof(vram_stats, reserved), .reserved = {7, 7}, .live_blocks = 7};
  if (vram_get_stats(&figures, 0) == VRAM_OK) {
    EXPECT_EQ(figures.requested.current, 1000U);
  }
  EXPECT_EQ(figures.reserved.current, 7U);
  EXPECT_EQ(figures.live_blocks, 7U);
}

}  // namespace
}  // namespace vram::test
