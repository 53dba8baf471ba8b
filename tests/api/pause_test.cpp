#include <sys/resource.h>

#include <csignal>
#include <filesystem>
#include <random>

#include "api/support/fixture.h"
#include "api/support/pausing.h"
#include "api/support/process.h"

namespace vram::test {
namespace {

constexpr const char* kWeights = "weights";

Block allocate_pausable(const char* tag, size_t bytes, const Stream& stream) {
  ok(vram_tag_make_pausable(tag));
  const Tagged scope(tag);
  return allocate(bytes, stream);
}

// A block whose every byte is known.
struct Noise {
  Block block;
  std::vector<uint8_t> bytes;
};

Noise fill_with_noise(const Block& block, const Stream& stream) {
  std::mt19937_64 random(block.bytes);
  std::vector<uint64_t> words(block.bytes / sizeof(uint64_t) + 1);
  for (uint64_t& word : words) word = random();
  const auto* first = reinterpret_cast<const uint8_t*>(words.data());
  Noise noise{block, {first, first + block.bytes}};
  upload(block.ptr, noise.bytes, stream);
  return noise;
}

bool is_intact(const Noise& noise, const Stream& stream) {
  return download(noise.block.ptr, noise.block.bytes, stream) == noise.bytes;
}

bool is_paused(const Block& block) {
  return (block_info(block.ptr).flags & VRAM_BLOCK_PAUSED) != 0;
}

VRAM_TEST_SUITE(Pause, (std::vector<Variant>{{"vmm"},
                                             {.backend = "vmm", .unmap_waits = true},
                                             {.backend = "vmm", .registered = true}}));

TEST_P(Pause, ContentsComeBackByteForByteFromHostMemoryAndFromAFile) {
  start();
  const Stream stream = new_stream();
  const ScratchFolder folder;
  std::vector<Noise> all;
  for (const size_t bytes : {size_t{1}, 4 * kKiB + 1, kMiB + 3, 11 * kMiB + 5}) {
    all.push_back(fill_with_noise(allocate_pausable(kWeights, bytes, stream), stream));
  }
  for (const vram_keep keep : {VRAM_KEEP_IN_HOST_MEMORY, VRAM_KEEP_IN_FILE}) {
    const uint64_t paused = pause_tag(kWeights, keep, folder.path().c_str()).paused_bytes;
    EXPECT_EQ(stats().paused.current, paused);
    EXPECT_EQ(sim_counts().physical_bytes, 0U);
    EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
    churn(stream);
    resume_tag(kWeights);
    for (const Noise& noise : all) EXPECT_TRUE(is_intact(noise, stream)) << noise.block.bytes;
  }
  for (const Noise& noise : all) release_unread(noise.block, stream);
  require_nothing_leaks();
}

TEST_P(Pause, StatisticsShowResidentAndPausedBytesApart) {
  start("capacity:8GiB,bytes:off");
  const Stream stream = new_stream();
  device_info();
  const size_t free_before = driver_free_bytes();
  const Block asleep = allocate_pausable(kWeights, 6 * kGiB, stream);
  EXPECT_EQ(pause_tag(kWeights, VRAM_KEEP_NOTHING).paused_bytes, 6 * kGiB);
  const Block awake = allocate(6 * kGiB, stream);
  EXPECT_EQ(stats().reserved.current, 6 * kGiB);
  EXPECT_EQ(stats().reserved.peak, 6 * kGiB);
  EXPECT_EQ(stats().paused.current, 6 * kGiB);
  EXPECT_EQ(free_before - driver_free_bytes(), stats().reserved.current);
  EXPECT_TRUE(is_paused(asleep));
  EXPECT_FALSE(is_paused(awake));
}

TEST_P(Pause, LeavesOtherTagsAndUntaggedBlocksUsable) {
  start();
  const Stream stream = new_stream();
  const Block plain = allocate(1000, stream);
  const Block weights = allocate_pausable(kWeights, 1000, stream);
  const Block cache = allocate_pausable("cache", 1000, stream);
  const Block nested = under_tag(kWeights, [&] {
    const Tagged inner("layer 1");
    return allocate(1000, stream);
  });
  EXPECT_EQ(pause_tag(kWeights).paused_bytes, kPage);
  EXPECT_TRUE(is_paused(weights) && is_paused(nested));
  release({plain, cache}, stream);
  const Block newer = allocate_pausable(kWeights, 1000, stream);
  EXPECT_FALSE(is_paused(newer));
  verify(newer, stream);
  resume_tag(kWeights);
  EXPECT_EQ(pause_tag(kWeights).paused_bytes, 2 * kPage);
  resume_tag(nullptr);
  release({weights, nested, newer}, stream);
  require_nothing_leaks();
}

TEST_P(Pause, EverythingOnEveryDeviceAfterItsQueuedWork) {
  start("devices:2");
  const Stream first = new_stream(0);
  const Stream second = new_stream(1);
  const Block plain = allocate(5 * kMiB, first);
  const Block tagged = allocate_pausable(kWeights, 3 * kMiB, second);
  use_briefly(20 * kMiB, first);
  pause_tag(nullptr);
  EXPECT_EQ(sim_counts().physical_bytes, 0U);
  const Block meanwhile = allocate(5 * kMiB, first);
  verify(meanwhile, first);
  resume_tag(nullptr);
  release({plain, meanwhile}, first);
  release(tagged, second);
  require_nothing_leaks();
}

TEST_P(Pause, AGraphRunsAfterResuming) {
  start();
  const Stream stream = new_stream();
  const Block input = allocate_pausable(kWeights, 5 * kMiB, stream);
  announce_capture(stream);
  ok(cuStreamBeginCapture(stream.raw, CU_STREAM_CAPTURE_MODE_GLOBAL));
  verify(input, stream);
  use_briefly(6 * kMiB, stream);
  EXPECT_TRUE(refused(try_to_pause(nullptr), VRAM_ERROR_CAPTURE, "capture"));
  CUgraph graph = nullptr;
  ok(cuStreamEndCapture(stream.raw, &graph));
  announce_capture_end(stream);
  CUgraphExec executable = instantiate(graph);
  pause_tag(nullptr);
  EXPECT_EQ(sim_counts().physical_bytes, 0U);
  churn(stream);
  resume_tag(nullptr);
  launch(executable, stream);
  churn(stream);
}

TEST_P(Pause, AResumeThatDoesNotFitLosesNothingAndCanBeRetried) {
  start("capacity:32MiB", "max_handle:4MiB");
  const Stream stream = new_stream();
  const Noise noise = fill_with_noise(allocate_pausable(kWeights, 20 * kMiB, stream), stream);
  pause_tag(kWeights);
  const Block rival = allocate(20 * kMiB, stream);
  EXPECT_TRUE(refused(vram_resume(0, kWeights), VRAM_ERROR_OUT_OF_MEMORY));
  release(rival, stream);
  // The driver has less than it said, half way through.
  vramsim_fail("cuMemCreate", 3, 100, CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_TRUE(refused(vram_resume(0, kWeights), VRAM_ERROR_OUT_OF_MEMORY));
  vramsim_fail(nullptr, 0, 0, 0);
  EXPECT_EQ(sim_counts().physical_bytes, 0U);
  EXPECT_EQ(stats().paused.current, 20 * kMiB);
  resume_tag(kWeights);
  EXPECT_TRUE(is_intact(noise, stream));
}

TEST_P(Pause, AFullDiskLosesNothing) {
  start("", "max_handle:2MiB");
  const Stream stream = new_stream();
  const ScratchFolder folder;
  const Noise noise = fill_with_noise(allocate_pausable(kWeights, 12 * kMiB, stream), stream);
  rlimit usual{};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &usual), 0);
  const rlimit small{5 * kMiB, usual.rlim_max};
  std::ignore = std::signal(SIGXFSZ, SIG_IGN);
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &small), 0);
  const vram_status status = try_to_pause(kWeights, VRAM_KEEP_IN_FILE, folder.path().c_str());
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &usual), 0);
  EXPECT_TRUE(refused(status, VRAM_ERROR_SYSTEM, folder.path()));
  EXPECT_EQ(stats().paused.current, 0U);
  EXPECT_TRUE(is_intact(noise, stream));
  pause_tag(kWeights, VRAM_KEEP_IN_FILE, folder.path().c_str());
  resume_tag(kWeights);
  EXPECT_TRUE(is_intact(noise, stream));
}

TEST_P(Pause, StableAndExportedBlocksKeepTheirPagesAndAreReported) {
  start();
  const Stream stream = new_stream();
  int releases = 0;
  ok(vram_set_release_callback([](void* count, int, void*, size_t) { ++*static_cast<int*>(count); },
                               &releases));
  const Block registered = allocate_stable(64 * kMiB, stream);
  const Block exported = allocate(4 * kMiB, stream);
  const Block plain = allocate(8 * kMiB, stream);
  vram_ipc_handle handle{};
  ok(vram_ipc_export(&handle, exported.ptr));
  churn(stream);
  trim();
  const vram_pause_result result = pause_tag(nullptr, VRAM_KEEP_NOTHING);
  EXPECT_EQ(result.skipped_blocks, 2U);
  EXPECT_EQ(result.skipped_bytes, 68 * kMiB);
  EXPECT_EQ(result.paused_bytes, 8 * kMiB);
  EXPECT_EQ(sim_counts().physical_bytes, 68 * kMiB);
  EXPECT_EQ(releases, 0);
  release({registered, exported}, stream);
  release_unread(plain, stream);
  ok(vram_set_release_callback(nullptr, nullptr));
  require_nothing_leaks();
}

TEST_P(Pause, BlocksFreedWhilePausedNeedNoPagesAgain) {
  start("", "debug:on,report_leaks:off,delay_reuse:0");
  const Stream stream = new_stream();
  const Block kept = allocate_pausable(kWeights, 4 * kMiB - 512, stream);
  const Block dropped = allocate_pausable(kWeights, 40 * kMiB, stream);
  pause_tag(kWeights);
  release_unread(dropped, stream);
  resume_tag(kWeights);
  EXPECT_EQ(stats().reserved.current, 4 * kMiB);
  release(kept, stream);
  require_nothing_leaks();
}

TEST_P(Pause, PeersCanStillReachResumedBlocks) {
  start("devices:2");
  const Stream home = new_stream(0);
  const Stream peer = new_stream(1);
  const Block block = allocate_pausable(kWeights, 4 * kMiB, home);
  pause_tag(kWeights);
  ok(vram_enable_peer_access(0, 1));
  resume_tag(kWeights);
  release(block, peer);
}

TEST_P(Pause, WaitsForACopyOnADeviceThatNeverAllocated) {
  start("devices:2");
  const Stream home = new_stream(0);
  const Noise noise = fill_with_noise(allocate(4 * kMiB, home), home);
  const Stream peer = raw_stream(1);
  const InContext scope(peer.context);
  CUdeviceptr copy = 0;
  ok(cuMemAlloc(&copy, noise.block.bytes));
  ok(cuMemcpyPeerAsync(copy, peer.context, address(noise.block.ptr), home.context,
                       noise.block.bytes, peer.raw));
  pause_tag(nullptr);
  EXPECT_TRUE(download(pointer(copy), noise.block.bytes, peer) == noise.bytes);
}

TEST_P(Pause, ARepeatedCallChangesNothingAndAResetLeaksNothing) {
  start();
  const Stream stream = new_stream();
  const Block block = allocate_pausable(kWeights, 4 * kMiB, stream);
  resume_tag(kWeights);
  pause_tag(kWeights);
  EXPECT_EQ(pause_tag(kWeights, VRAM_KEEP_NOTHING).paused_bytes, 4 * kMiB);
  resume_tag(kWeights);
  verify(block, stream);
  pause_tag(kWeights);
  vramsim_block_end(block.judged);
  destroy(stream);
  ok(cuDevicePrimaryCtxReset(0));
  use_device(0);
  resume_tag(kWeights);
  EXPECT_EQ(stats().paused.current, 0U);
  require_nothing_leaks();
}

using PauseRefusal = ApiTest;

TEST_F(PauseRefusal, NamesTheBackend) {
  start("", "backend:malloc");
  const Stream stream = raw_stream();
  const Block block = allocate(kMiB, stream);
  EXPECT_TRUE(refused(try_to_pause(nullptr), VRAM_ERROR_UNSUPPORTED, "backend:vmm"));
  release(block, stream);
}

TEST_F(PauseRefusal, NamesTheMistake) {
  start();
  const Block block = under_tag("late", [] { return allocate(kMiB, raw_stream()); });
  EXPECT_TRUE(refused(vram_tag_make_pausable("late"), VRAM_ERROR_INVALID_ARGUMENT, "first use"));
  EXPECT_TRUE(refused(try_to_pause("late"), VRAM_ERROR_INVALID_ARGUMENT, "not pausable"));
  EXPECT_TRUE(refused(vram_resume(0, "unknown"), VRAM_ERROR_INVALID_ARGUMENT, "not pausable"));
  EXPECT_TRUE(refused(try_to_pause(nullptr, VRAM_KEEP_IN_FILE, "/no/such/folder"),
                      VRAM_ERROR_SYSTEM, "/no/such/folder"));
  EXPECT_TRUE(refused(vram_pause(nullptr, nullptr), VRAM_ERROR_INVALID_ARGUMENT));
  EXPECT_TRUE(refused(vram_tag_pop(), VRAM_ERROR_INVALID_ARGUMENT, "no tag"));
  EXPECT_TRUE(refused(vram_tag_push(""), VRAM_ERROR_INVALID_ARGUMENT, "1 to 255"));
  EXPECT_FALSE(is_paused(block));
}

}  // namespace
}  // namespace vram::test
