// Each of these prints the same with and without the preload library.

#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "scenario.h"

namespace {

void show_call(const std::string& key, cudaError_t result) {
  show(key.c_str(), result);
  show((key + "_peeked").c_str(), cudaPeekAtLastError());
  show((key + "_last").c_str(), cudaGetLastError());
}

}  // namespace

// pytorch/pytorch#159892, StanfordLegion/legion#1001: a shim failed size 0.
SCENARIO(size_zero) {
  for (int i = 0; i < 2; ++i) {
    void* garbage = &garbage;
    OK(cudaMalloc(&garbage, 0));
    REQUIRE(garbage == nullptr);
    garbage = &garbage;
    OK(cudaMallocAsync(&garbage, 0, nullptr));
    REQUIRE(garbage == nullptr);
    OK(cudaFree(nullptr));
    OK(cuMemFree(0));
    CUdeviceptr address = 0;
    REQUIRE(cuMemAlloc(&address, 0) == CUDA_ERROR_INVALID_VALUE);
  }
}

SCENARIO(errors) {
  CUdeviceptr address = 0;
  show("before_init", cuMemAlloc(&address, 1));
  OK(cuInit(0));
  show("no_context", cuMemAlloc(&address, 1));
  OK(cudaFree(nullptr));
  show("contexts", counts().live_contexts);

  void* block = nullptr;
  show_call("null_out", cudaMalloc(nullptr, 1));
  show_call("too_large", cudaMalloc(&block, size_t{1} << 40));
  show_call("largest", cudaMalloc(&block, SIZE_MAX));
  show_call("too_large_async", cudaMallocAsync(&block, size_t{1} << 40, nullptr));
  show_call("foreign", cudaFree(&block));
  for (const size_t bytes : {size_t{1}, size_t{777}, kMiB + 1, 5 * kMiB}) {
    char* const live = allocate(bytes + 16);
    const std::string size = std::to_string(bytes);
    show(("alignment_" + size).c_str(), address_of(live) % 256);
    show_call("interior_" + size, cudaFree(live + 8));
    show_call("first_free_" + size, cudaFree(live));
    show_call("second_free_" + size, cudaFree(live));
    show_call("second_free_async_" + size, cudaFreeAsync(live, nullptr));
  }
  REQUIRE(cudaSetDevice(99) != cudaSuccess);
  OK(cudaFree(allocate(kMiB)));
  show("earlier_error", cudaGetLastError());
}

SCENARIO(sticky_error) {
  OK(cudaFree(allocate(kMiB)));
  char* const live = allocate(4 * kMiB);
  vramsim_fail("cuStreamSynchronize", 1, 1, CUDA_ERROR_ILLEGAL_ADDRESS);
  show_call("sync", cudaStreamSynchronize(nullptr));
  void* block = nullptr;
  show_call("malloc", cudaMalloc(&block, kMiB));
  show_call("malloc_async", cudaMallocAsync(&block, kMiB, nullptr));
  show_call("free", cudaFree(live));
  show_call("free_async", cudaFreeAsync(live, nullptr));
}

SCENARIO(reset) {
  char* const old = allocate(8 * kMiB);
  OK(cudaFree(allocate(4 * kMiB)));
  OK(cudaDeviceReset());
  show("physical_bytes", counts().physical_bytes);
  show_call("stale_free", cudaFree(old));
  void* managed = nullptr;
  OK(cudaMallocManaged(&managed, 8 * kMiB));
  show_call("managed_free", cudaFree(managed));
  char* const fresh = allocate(4 * kMiB);
  show_call("memset", cudaMemset(fresh, 1, 4 * kMiB));
  show_call("free", cudaFree(fresh));
}

SCENARIO(contexts_come_and_go) {
  OK(cuInit(0));
  for (int round = 0; round < 6; ++round) {
    const bool is_primary = round % 2 == 0;
    CUcontext context = nullptr;
    OK(is_primary ? cuDevicePrimaryCtxRetain(&context, 0) : cuCtxCreate(&context, nullptr, 0, 0));
    OK(cuCtxSetCurrent(context));
    CUdeviceptr kept = 0;
    CUdeviceptr freed = 0;
    OK(cuMemAlloc(&kept, 4 * kMiB));
    OK(cuMemAlloc(&freed, 4 * kMiB));
    OK(cuMemsetD8(freed, 1, 4 * kMiB));
    OK(cuMemFree(freed));
    OK(is_primary ? cuDevicePrimaryCtxRelease(0) : cuCtxDestroy(context));
    REQUIRE(counts().live_contexts == 0 && counts().physical_bytes == 0);
  }
}

// As PyCUDA ends its contexts.
SCENARIO(detach_a_context) {
  const auto detach = reinterpret_cast<CUresult (*)(CUcontext)>(dlsym(RTLD_DEFAULT, "cuCtxDetach"));
  REQUIRE(detach != nullptr);
  OK(cuInit(0));
  CUcontext context = nullptr;
  CUdeviceptr kept = 0;
  OK(cuCtxCreate(&context, nullptr, 0, 0));
  OK(cuMemAlloc(&kept, 4 * kMiB));
  OK(detach(context));
  if (variant() == "attached") OK(cuMemFree(kept));
  show("physical_bytes", counts().physical_bytes);
}

SCENARIO(forked_child) {
  char* const live = allocate(kMiB);
  OK(cudaFree(allocate(kMiB)));
  if (fork() == 0) {
    void* block = nullptr;
    show_call("malloc", cudaMalloc(&block, kMiB));
    show_call("free", cudaFree(live));
    _exit(0);
  }
  wait(nullptr);
  OK(cudaFree(live));
}

SCENARIO(no_pools) {
  void* block = nullptr;
  show_call("malloc_async", cudaMallocAsync(&block, kMiB, nullptr));
}
