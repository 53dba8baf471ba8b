// Captures that begin, end or die at awkward moments.

#include <cstring>
#include <functional>

#include "api/support/fixture.h"

namespace vram::test {
namespace {

// Does what another thread might, just as this one is about to record its `nth` event from now.
class AtEventRecord {
 public:
  AtEventRecord(int nth, std::function<void()> action) : left_(nth), action_(std::move(action)) {
    vramsim_set_hook(
        [](void* user, const char* function) {
          auto* self = static_cast<AtEventRecord*>(user);
          if (std::strcmp(function, "cuEventRecord") == 0 && --self->left_ == 0) self->action_();
        },
        this);
  }
  ~AtEventRecord() { finish(); }

  // Runs the action now if the moment never came.
  void finish() {
    vramsim_set_hook(nullptr, nullptr);
    if (left_ > 0) action_();
    left_ = 0;
  }

 private:
  int left_;
  std::function<void()> action_;
};

void begin_announced_capture(const Stream& stream) {
  ok(cuStreamBeginCapture(stream.raw, CU_STREAM_CAPTURE_MODE_RELAXED));
}

void drop_announced_capture(const Stream& stream) {
  CUgraph graph = nullptr;
  ok(cuStreamEndCapture(stream.raw, &graph));
  ok(cuGraphDestroy(graph));
  announce_capture_end(stream);
}

VRAM_TEST_SUITE(AwkwardCapture, backend_variants());

TEST_P(AwkwardCapture, AFreeLeavesAnAnnouncedStreamOfItsUsesAlone) {
  start("capacity:64MiB");
  const Stream owner = raw_stream();
  const Stream user = raw_stream();
  for (int nth = 1; nth <= 4; ++nth) {
    const Block block = allocate(24 * kMiB, owner);
    order(owner, user);
    record_use(block, user);
    verify(block, user);
    announce_capture(user);
    AtEventRecord begin(nth, [&] { begin_announced_capture(user); });
    release_unread(block, owner);
    begin.finish();
    churn(owner);
    drop_announced_capture(user);
    churn(owner);
  }
  require_nothing_leaks();
}

TEST_P(AwkwardCapture, AMissLeavesTheLegacyStreamAloneWhileOneIsAnnounced) {
  start();
  Stream legacy = default_stream(nullptr);
  ok(vram_stream_register(&legacy.registered, 0, nullptr));
  Stream blocking = legacy;
  blocking.registered = nullptr;
  ok(cuStreamCreate(&blocking.raw, CU_STREAM_DEFAULT));
  const Stream other = raw_stream();
  announce_capture(blocking);
  use_briefly(8 * kMiB, legacy);
  AtEventRecord begin(1, [&] { begin_announced_capture(blocking); });
  allocate(64 * kMiB, other);
  begin.finish();
  drop_announced_capture(blocking);
}

TEST_P(AwkwardCapture, AFreeOnAnUnknownCapturingStreamOfAnotherDeviceIsRefused) {
  start("devices:2");
  const Stream owner = raw_stream(0);
  const Stream guest = raw_stream(1);
  const Block block = allocate(8 * kMiB, owner);
  finish(owner);
  begin_capture(guest);
  EXPECT_TRUE(refused(vram_free(block.ptr, guest.raw), VRAM_ERROR_CAPTURE, "another device"));
  ok(cuGraphDestroy(end_capture(guest)));
  release(block, owner);
}

TEST_P(AwkwardCapture, ALateAnnouncementDoesNotReviveADestroyedStream) {
  start();
  const Stream first = raw_stream();
  use_briefly(8 * kMiB, first);
  destroy(first);
  const Stream second = raw_stream();
  ASSERT_EQ(second.raw, first.raw);
  begin_announced_capture(second);
  announce_capture(second);
  vram_stream* registered = nullptr;
  EXPECT_TRUE(refused(vram_stream_register(&registered, 0, second.raw), VRAM_ERROR_CAPTURE));
  drop_announced_capture(second);
}

TEST_P(AwkwardCapture, AHandleThatPassesToAnotherStreamWithinItKeepsReuseInOrder) {
  start();
  const Stream origin = raw_stream();
  begin_capture(origin);
  const Stream first = raw_stream();
  const Stream joiner = raw_stream();
  order(origin, joiner);
  order(origin, first);
  use_briefly(8 * kMiB, first);
  order(first, joiner);
  destroy(first);
  const Stream second = raw_stream();
  order(origin, second);
  use_briefly(8 * kMiB, second);
  order(second, origin);
  order(joiner, origin);
  CUgraphExec executable = end_capture_as_executable(origin);
  launch(executable, origin);
  finish(origin);
  ok(cuGraphExecDestroy(executable));
}

TEST_P(AwkwardCapture, OneThatOnlyAForkedStreamShowedUsEndsWithItsAnnouncement) {
  start("capacity:64MiB");
  const Stream origin = registered_stream();
  const Stream fork = raw_stream();
  begin_capture(origin);
  order(origin, fork);
  use_briefly(4 * kKiB, fork);
  order(fork, origin);
  CUgraphExec executable = end_capture_as_executable(origin);
  destroy(fork);
  for (int i = 0; i < 3; ++i) release_unordered(allocate_unordered(40 * kMiB, origin));
  ok(cuGraphExecDestroy(executable));
}

TEST_P(AwkwardCapture, ARequestRightAfterItsGraphIsDestroyedGetsItsMemory) {
  start("capacity:64MiB");
  const Stream stream = raw_stream();
  begin_capture(stream);
  use_briefly(48 * kMiB, stream);
  ok(cuGraphDestroy(end_capture(stream)));
  // The driver reports the graph's end only after the request has first looked for it.
  const auto report_late = [](void*, const char* function) {
    if (std::strcmp(function, "cuMemGetInfo") == 0) vramsim_drain_destructors();
  };
  vramsim_set_hook(report_late, nullptr);
  EXPECT_TRUE(try_allocate(48 * kMiB, stream).has_value());
}

TEST_P(AwkwardCapture, APoolWithALiveGraphDoesNotSwallowEagerRequests) {
  start("capacity:64MiB");
  const Stream stream = raw_stream();
  vram_pool* pool = nullptr;
  ok(vram_pool_create(&pool, 0));
  begin_capture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL, pool);
  use_briefly(12 * kMiB, stream);
  CUgraphExec executable = end_capture_as_executable(stream);
  for (int i = 0; i < 20; ++i) release(allocate_in(pool, 12 * kMiB, stream), stream);
  EXPECT_EQ(stats().pooled.current, 12 * kMiB);
  ok(cuGraphExecDestroy(executable));
  ok(vram_pool_release(pool));
}

}  // namespace
}  // namespace vram::test
