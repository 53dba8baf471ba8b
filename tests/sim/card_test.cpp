// A card that processes share, what takes memory beside allocations, and how NVML tells of it.

#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include "sim/nvml/nvml_api.h"
#include "sim/support.h"

namespace sim_test {
namespace {

namespace nvml = vramsim::nvml;

using Overheads = Sim;
using Nvml = Sim;

class Card : public testing::Test {
 protected:
  void SetUp() override { ASSERT_EQ(close(mkstemp(path.data())), 0); }
  void TearDown() override {
    end_children();
    unlink(path.c_str());
  }

  std::string settings() const { return "capacity:128MiB,bytes:off,card:" + path; }

  // Runs `body` in a child, which then lives on, and returns its result.
  uint64_t in_child(const std::function<uint64_t()>& body) { return result_of(start_child(body)); }

  int start_child(const std::function<uint64_t()>& body) {
    int ends[2];
    EXPECT_EQ(pipe(ends), 0);
    if (children.emplace_back(fork()) == 0) {
      const uint64_t result = body();
      if (write(ends[1], &result, sizeof result) > 0) pause();
      _exit(1);
    }
    close(ends[1]);
    return ends[0];
  }

  static uint64_t result_of(int pipe_end) {
    uint64_t result = 0;
    EXPECT_EQ(read(pipe_end, &result, sizeof result), static_cast<ssize_t>(sizeof result));
    close(pipe_end);
    return result;
  }

  void end_children() {
    for (const pid_t child : children) {
      if (child > 0 && kill(child, SIGKILL) == 0) waitpid(child, nullptr, 0);
    }
    children.clear();
  }

  std::string path = testing::TempDir() + "Card-XXXXXX";
  std::vector<pid_t> children;
};

// Returns how many bytes it got.
uint64_t take_pages(size_t most) {
  use_device(0);
  CUdeviceptr memory = 0;
  size_t taken = 0;
  while (taken < most && cuMemAlloc(&memory, kPage) == CUDA_SUCCESS) ++taken;
  return taken * kPage;
}

nvml::Handle nvml_device(unsigned index = 0) {
  nvml::Handle device = nullptr;
  EXPECT_EQ(nvml::nvmlInit_v2(), nvml::kSuccess);
  EXPECT_EQ(nvml::nvmlDeviceGetHandleByIndex_v2(index, &device), nvml::kSuccess);
  return device;
}

std::vector<nvml::ProcessV2> processes(decltype(&nvml::nvmlDeviceGetComputeRunningProcesses_v3)
                                           list = nvml::nvmlDeviceGetComputeRunningProcesses_v3) {
  unsigned count = 0;
  const nvml::Status status = list(nvml_device(), &count, nullptr);
  EXPECT_EQ(status, count == 0 ? nvml::kSuccess : nvml::kInsufficientSize);
  std::vector<nvml::ProcessV2> found(count);
  EXPECT_EQ(list(nvml_device(), &count, found.data()), nvml::kSuccess);
  return found;
}

TEST_F(Card, ProcessesThatRaceForItNeverGetMoreThanItHas) {
  for (int round = 0; round < 10; ++round) {
    int go[2];
    ASSERT_EQ(pipe(go), 0);
    std::vector<int> results(4);
    for (int& result : results) {
      result = start_child([&] {
        vramsim_reset(settings().c_str());
        use_device(0);
        close(go[1]);
        char nothing = 0;
        return read(go[0], &nothing, 1) == 0 ? take_pages(SIZE_MAX) : 0;
      });
    }
    close(go[0]);
    close(go[1]);
    uint64_t taken = 0;
    for (const int result : results) taken += result_of(result);
    EXPECT_EQ(taken, 128 * kMiB);
    end_children();
  }
}

// PyTorch counts devices through NVML so that it can still fork.
TEST_F(Card, AChildForkedBeforeCuInitIsAProcessOfItsOwn) {
  ASSERT_STREQ(vramsim_reset(settings().c_str()), nullptr);
  nvml_device();
  EXPECT_EQ(in_child([] { return take_pages(10); }), 10 * kPage);
  EXPECT_EQ(take_pages(4), 4 * kPage);
  EXPECT_EQ(free_bytes(), 128 * kMiB - 14 * kPage);
  EXPECT_EQ(counts().physical_bytes, 4 * kPage);

  const std::vector<nvml::ProcessV2> found = processes();
  ASSERT_EQ(found.size(), 2U);
  EXPECT_EQ(found[0].process, static_cast<unsigned>(children[0]));
  EXPECT_EQ(found[0].bytes, 10 * kPage);
  EXPECT_EQ(found[1].process, static_cast<unsigned>(getpid()));
  end_children();
  EXPECT_EQ(processes().size(), 1U);
}

TEST_F(Card, ADeadProcessesFiguresAreNotItsSuccessors) {
  const auto join_and_take = [&](size_t pages) {
    return in_child([&] { return vramsim_reset(settings().c_str()) ? 1 : take_pages(pages); });
  };
  EXPECT_EQ(join_and_take(60), 60 * kPage);
  end_children();
  EXPECT_EQ(join_and_take(0), 0U);
  ASSERT_STREQ(vramsim_reset(settings().c_str()), nullptr);
  EXPECT_EQ(take_pages(SIZE_MAX), 128 * kMiB);
}

TEST_F(Card, WithoutOneEachProcessHasItsOwnDevice) {
  const auto fill_and_identify = [] {
    vramsim_reset("capacity:16MiB");
    CUuuid uuid{};
    uint64_t start = 0;
    if (take_pages(SIZE_MAX) == 16 * kMiB) cuDeviceGetUuid(&uuid, 0);
    std::memcpy(&start, &uuid, sizeof start);
    return start;
  };
  const uint64_t first = in_child(fill_and_identify);
  const uint64_t second = in_child(fill_and_identify);
  EXPECT_TRUE(first != 0 && second != 0 && first != second);
}

TEST_F(Card, AFileThatCannotServeIsRefusedAndLeftAlone) {
  const auto refusal = [](const std::string& text) {
    const char* const message = vramsim_reset(text.c_str());
    EXPECT_EQ(cuInit(0), CUDA_ERROR_INVALID_VALUE);
    return std::string(message != nullptr ? message : "");
  };
  EXPECT_THAT(refusal("card:" + path + "/below"), testing::HasSubstr("Not a directory"));
  std::ofstream(path) << "thesis";
  EXPECT_THAT(refusal(settings()), testing::HasSubstr("some other file"));
  std::string kept;
  std::ifstream(path) >> kept;
  EXPECT_EQ(kept, "thesis");

  ASSERT_EQ(truncate(path.c_str(), 0), 0);
  in_child([&] { return vramsim_reset(settings().c_str()) == nullptr ? 1 : 0; });
  EXPECT_THAT(refusal(settings() + ",capacity:1GiB"), testing::HasSubstr("different capacity"));
}

TEST_F(Overheads, ContextsAndModulesTakeMemoryUntilTheyEnd) {
  start("capacity:100MiB,reserve:10MiB,display:20MiB,context_overhead:30MiB,module_overhead:4MiB");
  EXPECT_EQ(free_bytes(), 40 * kMiB);
  CUmodule module = nullptr;
  EXPECT_OK(cuModuleLoadData(&module, "code"));
  EXPECT_OK(cuCtxDestroy(create_context(0)));
  EXPECT_EQ(counts().overhead_bytes, 34 * kMiB);
  EXPECT_EQ(counts().physical_bytes, 0U);

  allocate(34 * kMiB);
  CUcontext other = nullptr;
  CUmodule second = nullptr;
  EXPECT_EQ(cuCtxCreate(&other, nullptr, 0, 0), CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_EQ(cuModuleLoadData(&second, "code"), CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_OK(cuDevicePrimaryCtxReset(0));
  EXPECT_EQ(counts().overhead_bytes, 0U);
}

TEST_F(Overheads, ALibraryTakesItsMemoryAtTheFirstLaunch) {
  start("module_overhead:4MiB");
  CUlibrary library = nullptr;
  CUkernel kernel = nullptr;
  EXPECT_OK(cuLibraryLoadData(&library, "code", nullptr, nullptr, 0, nullptr, nullptr, 0));
  EXPECT_OK(cuLibraryGetKernel(&kernel, library, "kernel"));
  EXPECT_EQ(counts().overhead_bytes, 0U);
  for (CUstream stream : {a, b}) {
    EXPECT_OK(cuLaunchKernel(reinterpret_cast<CUfunction>(kernel), 1, 1, 1, 1, 1, 1, 0, stream,
                             nullptr, nullptr));
  }
  EXPECT_EQ(counts().overhead_bytes, 4 * kMiB);
  EXPECT_OK(cuLibraryUnload(library));
  EXPECT_EQ(counts().overhead_bytes, 0U);
}

TEST_F(Nvml, ItsFiguresAddUpAndAgreeWithTheDrivers) {
  start("capacity:100MiB,reserve:10MiB,display:20MiB,context_overhead:30MiB");
  allocate(kPage);
  ASSERT_NE(vramsim_set_outside_bytes(0, 5 * kMiB), 0);
  nvml::MemoryV2 memory{};
  EXPECT_EQ(nvml::nvmlDeviceGetMemoryInfo_v2(nvml_device(), &memory), nvml::kVersionMismatch);
  memory.version = nvml::kMemoryV2;
  ASSERT_EQ(nvml::nvmlDeviceGetMemoryInfo_v2(nvml_device(), &memory), nvml::kSuccess);
  EXPECT_EQ(memory.total, 100 * kMiB);
  EXPECT_EQ(memory.reserved, 10 * kMiB);
  EXPECT_EQ(memory.used, 57 * kMiB);
  EXPECT_EQ(memory.free, free_bytes());
  nvml::Memory first_version{};
  ASSERT_EQ(nvml::nvmlDeviceGetMemoryInfo(nvml_device(), &first_version), nvml::kSuccess);
  EXPECT_EQ(first_version.used, 67 * kMiB);

  const std::vector<nvml::ProcessV2> compute = processes();
  const auto graphics = processes(nvml::nvmlDeviceGetGraphicsRunningProcesses_v3);
  ASSERT_EQ(compute.size(), 2U);
  ASSERT_EQ(graphics.size(), 1U);
  EXPECT_EQ(compute[0].bytes, 5 * kMiB);
  EXPECT_EQ(compute[1].bytes, 32 * kMiB);
  EXPECT_EQ(graphics[0].bytes, 20 * kMiB);
  char name[10];
  EXPECT_EQ(nvml::nvmlSystemGetProcessName(graphics[0].process, name, sizeof name), nvml::kSuccess);
  EXPECT_STREQ(name, "simulated");
}

TEST_F(Nvml, NumbersDevicesUnlikeCuda) {
  start("capacity:1GiB/2GiB");
  char bus_id[32];
  char uuid[96];
  nvml::Handle found = nullptr;
  nvml::Handle last = nvml_device(1);
  EXPECT_OK(cuDeviceGetPCIBusId(bus_id, sizeof bus_id, 0));
  EXPECT_EQ(nvml::nvmlDeviceGetHandleByPciBusId_v2(bus_id, &found), nvml::kSuccess);
  EXPECT_EQ(found, last);
  EXPECT_EQ(nvml::nvmlDeviceGetUUID(last, uuid, 40), nvml::kInsufficientSize);
  EXPECT_EQ(nvml::nvmlDeviceGetUUID(nvml_device(0), uuid, sizeof uuid), nvml::kSuccess);
  EXPECT_EQ(nvml::nvmlDeviceGetHandleByUUID(uuid, &found), nvml::kSuccess);
  EXPECT_EQ(found, nvml_device(0));
  EXPECT_EQ(nvml::nvmlDeviceGetHandleByUUID("GPU-0", &found), nvml::kNotFound);
}

TEST_F(Nvml, CanBeAbsentOrTellLittle) {
  unsigned count = 0;
  EXPECT_EQ(nvml::nvmlDeviceGetCount_v2(&count), nvml::kUninitialized);
  start("nvml:off");
  EXPECT_EQ(nvml::nvmlInit_v2(), nvml::kDriverNotLoaded);
  start("process_list:foreign_ids");
  EXPECT_NE(processes().at(0).process, static_cast<unsigned>(getpid()));
  start("process_list:no_bytes");
  EXPECT_EQ(processes().at(0).bytes, nvml::kUnknownBytes);
  start("process_list:empty");
  EXPECT_TRUE(processes().empty());
}

}  // namespace
}  // namespace sim_test
