#include <thread>

#include "api/support/fixture.h"

namespace vram::test {
namespace {

VRAM_TEST_SUITE(Devices, backend_variants());

TEST_P(Devices, EachHasItsOwnSizeLimitAndStatistics) {
  start("devices:2,capacity:64MiB/256MiB", "limit:50%");
  const Stream on_small = new_stream(0);
  const Stream on_large = new_stream(1);
  EXPECT_EQ(device_info(0).limit_bytes, 32 * kMiB);
  EXPECT_EQ(device_info(1).limit_bytes, 128 * kMiB);
  EXPECT_FALSE(try_allocate(48 * kMiB, on_small));
  use_briefly(128 * kMiB, on_large);
  use_briefly(32 * kMiB, on_small);
  EXPECT_EQ(stats(0).failures, 1U);
  EXPECT_EQ(stats(1).failures, 0U);
  EXPECT_EQ(stats(0).requested.peak, 32 * kMiB);
  EXPECT_EQ(stats(1).requested.peak, 128 * kMiB);
  trim(0);
  EXPECT_EQ(sim_counts(0).physical_bytes, 0U);
  EXPECT_EQ(sim_counts(1).physical_bytes, 128 * kMiB);
  require_nothing_leaks();
}

TEST_P(Devices, NoContextAppearsOnOneThatTheProgramDidNotUse) {
  start_cold("devices:2");
  use_device(1);
  const Block block = allocate(4'000'000, default_stream(nullptr, 1));
  std::thread([&] {
    const char* json = nullptr;
    EXPECT_EQ(vram_free(block.ptr, nullptr), VRAM_OK);
    EXPECT_EQ(vram_trim(VRAM_ALL_DEVICES, 0), VRAM_OK);
    EXPECT_EQ(vram_trim(0, 0), VRAM_OK);
    EXPECT_EQ(vram_reset_peaks(VRAM_ALL_DEVICES), VRAM_OK);
    EXPECT_EQ(vram_describe(&json, VRAM_FORMAT_STATS), VRAM_OK);
    EXPECT_EQ(vram_check(), VRAM_OK);
    EXPECT_EQ(stats(0).reserved.peak, 0U);
    EXPECT_EQ(stats(1).reserved.current, 0U);
    EXPECT_EQ(current_context(), nullptr);
  }).join();
  EXPECT_FALSE(has_primary_context(0));
  EXPECT_EQ(sim_counts(0).live_contexts, 0U);
}

TEST_P(Devices, AFreeFindsItsDeviceByAddressAndLeavesTheCurrentOneAlone) {
  start("devices:2");
  const Stream other = new_stream(0);
  const Block block = allocate(256 * kMiB, default_stream(nullptr));
  verify(block, default_stream(nullptr));
  CUcontext second = use_device(1);
  release_unread(block, {});
  EXPECT_EQ(current_context(), second);
  EXPECT_EQ(stats(0).allocated.current, 0U);
  EXPECT_EQ(stats(1).allocated.current, 0U);
  use_briefly(256 * kMiB, other);
  finish(other);
}

TEST_P(Devices, NullIsTheDefaultStreamOfTheMemorysDeviceNotTheCurrentOne) {
  start("devices:2,capacity:32MiB");
  const Stream legacy = default_stream(nullptr, 0);
  use_briefly(24 * kMiB, new_stream(0));
  use_device(1);
  use_briefly(24 * kMiB, legacy);
  finish(legacy);
  EXPECT_EQ(sim_counts(1).peak_physical_bytes, 0U);
}

TEST_P(Devices, AddressSpaceIsBoundedWhateverTheNumberOfStreams) {
  start("devices:8,capacity:140GiB,bytes:off");
  for (int device = 0; device < 8; ++device) {
    for (int i = 0; i < 128; ++i) {
      const Stream stream = new_stream(device);
      allocate(4 * kKiB, stream);
      allocate(4 * kMiB, stream);
    }
  }
  EXPECT_LE(sim_counts().address_space_bytes, 8 * (16 * (140 * kGiB)));
}

TEST_P(Devices, PeerAccessReachesBlocksFromBeforeAndAfter) {
  start("devices:2");
  const Stream home = new_stream(0);
  const Stream peer = new_stream(1);
  std::vector<Block> blocks = {allocate(4 * kKiB, home), allocate(8 * kMiB, home),
                               allocate_stable(4 * kMiB, home)};
  use_briefly(16 * kMiB, home);
  ok(vram_enable_peer_access(0, 1));
  ok(vram_enable_peer_access(0, 1));
  blocks.insert(blocks.end(), {allocate(16 * kMiB, home), allocate(64 * kMiB, home),
                               allocate_stable(4 * kMiB, home)});
  order(home, peer);
  for (const Block& block : blocks) {
    record_use(block, peer);
    verify(block, peer);
  }
  release(blocks, home);
  churn(home);
  finish(home);
  require_nothing_leaks();
}

TEST_P(Devices, PeerAccessSurvivesPageMovesAndTrims) {
  start("devices:2,capacity:128MiB");
  const Stream home = new_stream(0);
  const Stream peer = new_stream(1);
  ok(vram_enable_peer_access(0, 1));
  use_briefly(8 * kMiB, home);
  trim();
  release_every_other(allocate_many(4, 32 * kMiB, home), home);
  const Block gathered = allocate(64 * kMiB, home);
  order(home, peer);
  release(gathered, peer);
  churn(home);
  finish(home);
  EXPECT_EQ(stats(1).reserved.peak, 0U);
}

TEST_P(Devices, PeerAccessThatTheHardwareLacksIsRefused) {
  start("devices:2,peers:off");
  EXPECT_TRUE(refused(vram_enable_peer_access(0, 1), VRAM_ERROR_UNSUPPORTED, "vram_copy"));
  use_briefly(8 * kMiB, new_stream(0));
}

void expect_copies_between_all_devices() {
  constexpr size_t kBytes = 5 * kMiB;
  const std::vector<Stream> streams = {raw_stream(0), raw_stream(1)};
  std::vector<uint8_t> pattern(kBytes);
  for (size_t at = 0; at < kBytes; at += 509) pattern[at] = static_cast<uint8_t>(at % 251 + 1);
  for (const Stream& from : streams) {
    void* source = nullptr;
    ok(vram_alloc(&source, kBytes, from.device, from.raw));
    upload(source, pattern, from);
    for (const Stream& to : streams) {
      for (CUstream carrier : {from.raw, to.raw, CUstream{}}) {
        void* target = nullptr;
        ok(vram_alloc_unordered(&target, kBytes, to.device));
        upload(target, std::vector<uint8_t>(kBytes), to);
        ok(vram_copy(offset(target, 3), offset(source, 3), kBytes - 3, carrier));
        ok(vram_copy(target, source, 3, carrier));
        ok(vram_copy(target, source, 0, carrier));
        finish_all_devices();
        EXPECT_TRUE(download(target, kBytes, to) == pattern) << from.device << " to " << to.device;
        ok(vram_free(target, to.raw));
      }
    }
    ok(vram_free(source, from.raw));
  }
}

TEST_P(Devices, CopiesAreRightWithoutPeerAccess) {
  start("devices:2,peers:off");
  expect_copies_between_all_devices();
}

TEST_P(Devices, CopiesAreRightWithPeerAccess) {
  start("devices:2");
  ok(vram_enable_peer_access(0, 1));
  ok(vram_enable_peer_access(1, 0));
  expect_copies_between_all_devices();
}

TEST_P(Devices, ACopyIsQueuedInStreamOrderAndDoesNotWait) {
  start();
  const Stream stream = new_stream();
  const Block source = allocate(6 * kMiB, stream);
  Block target = allocate(6 * kMiB, stream);
  const uint64_t syncs = sim_counts().host_syncs;
  ok(vram_copy(target.ptr, source.ptr, source.bytes, stream.raw));
  EXPECT_EQ(sim_counts().host_syncs, syncs);
  target.stamp = source.stamp;
  release({source, target}, stream);
}

}  // namespace
}  // namespace vram::test
