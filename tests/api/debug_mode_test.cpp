#include <cstdlib>

#include "api/support/fixture.h"
#include "api/support/process.h"

namespace vram::test {
namespace {

void scribble(void* ptr, ptrdiff_t at, const Stream& stream) {
  ok(cuMemsetD8Async(address(ptr) + at, 0x11, 1, stream.raw));
}

VRAM_TEST_SUITE(DebugMode, backend_variants());

TEST_P(DebugMode, GuardsAcceptAProgramThatStaysInsideItsBlocks) {
  start("", "guard:256");
  const Stream stream = new_stream();
  for (const size_t bytes : {size_t{1}, size_t{512}, size_t{1000}, kMiB, 4 * kMiB}) {
    vram_request request = request_for(bytes, stream);
    request.alignment = 4 * kKiB;
    const Block block = allocate(request, stream);
    EXPECT_EQ(address(block.ptr) % request.alignment, 0U);
    EXPECT_EQ(block_info(block.ptr).requested, bytes);
    EXPECT_EQ(stats().requested.current, bytes);
    release(block, stream);
  }
  require_nothing_leaks();
}

TEST_P(DebugMode, AnOverrunIsReportedAtTheFreeWhichStillFrees) {
  start("", "guard:256");
  const Stream stream = registered_stream();
  for (const ptrdiff_t bytes : {1000, 4 << 20}) {
    for (const ptrdiff_t beyond : {0, 255}) {
      const std::vector<Block> blocks = allocate_many(3, bytes, stream);
      for (const Block& block : blocks) {
        scribble(block.ptr, bytes + beyond, stream);
        vramsim_block_end(block.judged);
      }
      const std::string size = bytes == 1000 ? "1000" : "";
      EXPECT_TRUE(refused(vram_free(blocks[0].ptr, stream.raw), VRAM_ERROR_CORRUPTION, size));
      EXPECT_TRUE(refused(vram_free_on(blocks[1].ptr, stream.registered), VRAM_ERROR_CORRUPTION));
      EXPECT_TRUE(refused(vram_free_unordered(blocks[2].ptr), VRAM_ERROR_CORRUPTION));
      EXPECT_EQ(stats().live_blocks, 0U);
    }
  }
  require_nothing_leaks();
}

TEST_P(DebugMode, AnOverrunByAnotherStreamThatRecordedItsUseIsReported) {
  start("", "guard:256");
  const Stream owner = new_stream();
  const Stream user = new_stream();
  const Block block = allocate(1000, owner);
  order(owner, user);
  record_use(block, user);
  scribble(block.ptr, 1000, user);
  EXPECT_TRUE(refused(vram_free(block.ptr, owner.raw), VRAM_ERROR_CORRUPTION));
}

TEST_P(DebugMode, GuardsCanBeSwitchedWhileBlocksAreLive) {
  start();
  const Stream stream = registered_stream();
  const Block plain = allocate(1000, stream);
  configure("guard:4KiB");
  const std::vector<Block> guarded = allocate_many(2, 1000, stream);
  release(plain, stream);
  configure("guard:64");
  release(guarded[0], stream);
  configure("guard:0");
  release(guarded[1], stream);
  require_nothing_leaks();
}

TEST_P(DebugMode, FillMarksNewAndFreedMemoryInStreamOrder) {
  start("", "fill:on");
  const Stream stream = new_stream();
  for (const size_t bytes : {size_t{1000}, 3 * kMiB}) {
    use_briefly(bytes, stream);
    void* ptr = nullptr;
    ok(vram_alloc(&ptr, bytes, 0, stream.raw));
    EXPECT_TRUE(download(ptr, bytes, stream) == std::vector<uint8_t>(bytes, 0xCD));
    ok(vram_free(ptr, stream.raw));
    EXPECT_TRUE(download(ptr, bytes, stream) == std::vector<uint8_t>(bytes, 0xDD));
  }
}

TEST_P(DebugMode, FillNeverOverwritesBytesThatAnotherStreamStillNeeds) {
  start("", "fill:on");
  const Stream owner = new_stream();
  const Stream user = new_stream();
  const Block shared = allocate(4 * kMiB, owner);
  order(owner, user);
  record_use(shared, user);
  verify(shared, user);
  release(shared, owner);
  finish(owner);
  const Block unordered = allocate_unordered(4 * kMiB, user);
  finish(user);
  finish(default_stream(nullptr));
  verify(unordered, user);
  release_unordered(unordered);
  finish(default_stream(nullptr));
}

TEST_P(DebugMode, DelayedReuseHoldsBackRecentFreesButNotForEver) {
  start("", "delay_reuse:16MiB");
  const Stream stream = new_stream();
  std::vector<Block> freed;
  for (size_t i = 0; i < 40; ++i) {
    const Block block = use_briefly(4 * kMiB, stream);
    for (size_t back = 1; back <= std::min<size_t>(i, 3); ++back) {
      EXPECT_FALSE(overlap(block, freed[i - back])) << i;
    }
    freed.push_back(block);
  }
  EXPECT_LE(stats().reserved.peak, 64 * kMiB);
  require_nothing_leaks();
}

TEST_P(DebugMode, DelayedReuseYieldsRatherThanRunOutOfMemory) {
  start("capacity:32MiB", "delay_reuse:1GiB");
  for (int i = 0; i < 3; ++i) use_briefly(24 * kMiB, new_stream());
  EXPECT_EQ(stats().failures, 0U);
}

TEST_P(DebugMode, DoesNotRuinACapture) {
  start("", "debug:on,report_leaks:off");
  const Stream stream = new_stream();
  const Block input = allocate(1000, stream);
  begin_capture(stream);
  release(input, stream);
  use_briefly(4 * kMiB, stream);
  const Block output = allocate(1000, stream);
  const Block never_written = allocate(1000, stream);
  CUgraphExec executable = end_capture_as_executable(stream);
  release_unread(never_written, stream);
  launch(executable, stream);
  launch(executable, stream);
  release(output, stream);
  ok(cuGraphExecDestroy(executable));
  require_nothing_leaks();
}

TEST_P(DebugMode, LeaksAreListedAtExitOnlyWhenAskedFor) {
  const auto exit_report = [](const char* options, bool leak) {
    return output_of_child([&] {
      start("", options);
      const Stream stream = new_stream();
      use_briefly(777, stream);
      if (leak) allocate(999, stream);
      std::exit(0);  // NOLINT(concurrency-mt-unsafe): the report is an exit handler
    });
  };
  const std::string report = exit_report("report_leaks:on", true);
  EXPECT_TRUE(mentions(report, "999 ")) << report;
  EXPECT_FALSE(mentions(report, "777 ")) << report;
  EXPECT_EQ(exit_report("report_leaks:on", false), "");
  EXPECT_EQ(exit_report("report_leaks:off", true), "");
}

}  // namespace
}  // namespace vram::test
