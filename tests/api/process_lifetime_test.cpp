#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <fstream>
#include <thread>

#include "api/support/fixture.h"
#include "api/support/process.h"

namespace vram::test {
namespace {

void die_on_any_driver_call() {
  vramsim_set_hook(
      [](void*, const char* function) {
        std::fprintf(stderr, "%s was called after CUDA had gone\n", function);
        _exit(3);
      },
      nullptr);
}

// Built before CUDA starts, so destroyed after it has shut down.
struct LateOwner {
  LateOwner() = default;
  LateOwner(const LateOwner&) = delete;
  LateOwner& operator=(const LateOwner&) = delete;
  ~LateOwner() {
    die_on_any_driver_call();
    void* ptr = nullptr;
    const bool as_promised = vram_free(blocks[0].ptr, stream.raw) == VRAM_OK &&
                             vram_free_on(blocks[1].ptr, stream.registered) == VRAM_OK &&
                             vram_free_unordered(blocks[2].ptr) == VRAM_OK &&
                             vram_alloc(&ptr, kMiB, 0, stream.raw) == VRAM_ERROR_PROCESS &&
                             vram_pool_release(pool) == VRAM_OK &&
                             vram_stream_unregister(stream.registered) == VRAM_OK;
    if (!as_promised) _exit(4);
  }

  Stream stream;
  std::vector<Block> blocks;
  vram_pool* pool = nullptr;
};

[[noreturn]] void exit_normally() {
  std::exit(0);  // NOLINT(concurrency-mt-unsafe): exit handlers are what is under test
}

VRAM_TEST_SUITE(Exit, backend_variants());

TEST_P(Exit, AStaticDestructorFreesWithoutCallingTheDriver) {
  for (int run = 0; run < (GetParam().unmap_waits ? 100 : 5); ++run) {
    const std::string output = output_of_child([] {
      static LateOwner owner;
      start("bytes:off");
      owner.stream = registered_stream();
      owner.blocks = allocate_many(3, kMiB, owner.stream);
      ok(vram_pool_create(&owner.pool, 0));
      const Block pending = allocate(kMiB, owner.stream);
      record_use(pending, raw_stream());
      release(pending, owner.stream);
      exit_normally();
    });
    ASSERT_EQ(output, "");
  }
}

TEST_P(Exit, WithLiveBlocksGraphsAndExportsIsQuiet) {
  EXPECT_EQ(output_of_child([] {
              start();
              const Stream stream = registered_stream();
              vram_ipc_handle handle{};
              ok(vram_ipc_export(&handle, allocate_stable(kMiB, stream).ptr));
              begin_capture(stream);
              allocate(8 * kMiB, stream);
              launch(end_capture_as_executable(stream), stream);
              exit_normally();
            }),
            "");
}

TEST_P(Exit, AThreadsLastDestructorMayStillUseTheAllocator) {
  start();
  struct Owner {
    Owner() = default;
    Owner(const Owner&) = delete;
    Owner& operator=(const Owner&) = delete;
    ~Owner() {
      EXPECT_EQ(vram_free(ptr, nullptr), VRAM_OK);
      EXPECT_TRUE(refused(vram_free(ptr, nullptr), VRAM_ERROR_INVALID_POINTER));
      EXPECT_EQ(option("limit"), "0");
    }
    void* ptr = nullptr;
  };
  std::thread([] {
    thread_local Owner owner;
    EXPECT_EQ(vram_alloc(&owner.ptr, kMiB, 0, nullptr), VRAM_OK);
    EXPECT_NE(vram_configure("a setting long enough to need the heap"), VRAM_OK);
    EXPECT_NE(option("backend"), "");
  }).join();
  require_nothing_leaks();
}

TEST_P(Exit, ThreadsThatEndStrandNothing) {
  start("capacity:64MiB");
  for (int i = 0; i < 40; ++i) {
    std::thread([] {
      use_device(0);
      use_briefly(24 * kMiB, default_stream(CU_STREAM_PER_THREAD));
    }).join();
  }
  use_briefly(64 * kMiB, new_stream());
  require_nothing_leaks();
}

VRAM_TEST_SUITE(Fork, backend_variants());

TEST_P(Fork, AChildFreesQuietlyAndCannotAllocateWhileTheParentCarriesOn) {
  start();
  const Stream stream = registered_stream();
  const Stream busy = registered_stream();
  const Block inherited = allocate(16 * kMiB, stream);
  use_briefly(4 * kKiB, stream);
  std::atomic<bool> stop = false;
  std::thread allocating([&] {
    for (size_t i = 0; !stop; ++i) {
      void* ptr = nullptr;
      EXPECT_EQ(vram_alloc_on(&ptr, (1 + i % 9) * kMiB, busy.registered), VRAM_OK);
      EXPECT_EQ(vram_free_on(ptr, busy.registered), VRAM_OK);
      if (i % 8 == 0) trim();
    }
  });
  for (int i = 0; i < 10; ++i) {
    EXPECT_EQ(run_in_child([&] {
                die_on_any_driver_call();
                void* ptr = &ptr;
                vram_stats figures{.size = sizeof(figures)};
                ok(vram_free(inherited.ptr, stream.raw));
                require(vram_alloc_on(&ptr, 4 * kKiB, stream.registered) == VRAM_ERROR_PROCESS &&
                            ptr == nullptr && mentions(vram_last_error(), "fork"),
                        "a cache hit is refused in a child");
                require(vram_trim(0, 0) == VRAM_ERROR_PROCESS &&
                            vram_get_stats(&figures, 0) == VRAM_ERROR_PROCESS,
                        "other calls fail without deadlock");
              }),
              0);
  }
  stop = true;
  allocating.join();
  release(inherited, stream);
  require_nothing_leaks();
}

TEST_P(Fork, AChildMayUseCudaIfItsParentOnlySetOptions) {
  start_cold("", "limit:64MiB");
  EXPECT_EQ(run_in_child([] {
              use_device(0);
              use_briefly(8 * kMiB, new_stream());
              EXPECT_EQ(device_info().limit_bytes, 64 * kMiB);
              require_nothing_leaks();
            }),
            0);
}

// Runs programs/plugin_host.cpp, which links neither the library nor a driver.
std::string run_plugin_host(const char* scenario, const std::string& driver_folder) {
  return output_of_child([&] {
    setenv("LD_LIBRARY_PATH", driver_folder.c_str(), 1);  // NOLINT(concurrency-mt-unsafe)
    execl(PLUGIN_HOST, PLUGIN_HOST, VRAMALLOC_LIBRARY, scenario, nullptr);
    fail("cannot run " PLUGIN_HOST);
  });
}

TEST(Loading, OpeningTheLibraryDoesNotLoadTheDriver) {
  EXPECT_EQ(run_plugin_host("load", SIM_FOLDER), "driver loaded: no\n");
}

TEST(Loading, ClosingAndOpeningAgainKeepsBlocksThreadsAndExitSafe) {
  EXPECT_EQ(run_plugin_host("reload", SIM_FOLDER), "VRAM_OK\nVRAM_OK\nVRAM_OK\nVRAM_OK\n");
}

TEST(Loading, WithoutADriverEveryAttemptSaysSo) {
  // An empty file hides a real driver too, where there is one.
  const ScratchFolder folder;
  std::ofstream(folder.path() + "/libcuda.so.1").flush();
  std::istringstream lines(run_plugin_host("allocate", folder.path()));
  int attempts = 0;
  for (std::string line; std::getline(lines, line); ++attempts) {
    EXPECT_TRUE(line.starts_with("VRAM_ERROR_NO_DRIVER") && mentions(line, "libcuda.so.1")) << line;
  }
  EXPECT_EQ(attempts, 2);
}

TEST(Loading, ADriverThatIsTooOldIsRefused) {
  plug_in_gpu("driver_version:11040");
  void* ptr = nullptr;
  EXPECT_TRUE(refused(vram_alloc(&ptr, kMiB, 0, nullptr), VRAM_ERROR_NO_DRIVER, "12"));
}

TEST(Loading, ADriverThatDoesNotStartIsReportedWithItsCause) {
  plug_in_gpu("");
  vramsim_fail("cuInit", 1, 100, CUDA_ERROR_SYSTEM_DRIVER_MISMATCH);
  void* ptr = nullptr;
  EXPECT_TRUE(refused(vram_alloc(&ptr, kMiB, 0, nullptr), VRAM_ERROR_NO_DRIVER, "MISMATCH"));
}

}  // namespace
}  // namespace vram::test
