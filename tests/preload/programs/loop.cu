// 10,000 pairs of each kind, with a kernel between. Stream 0 is what nvcc's flags make it.
#include <dlfcn.h>

#include <cstdint>
#include <cstdio>
#include <thread>

__global__ void touch(int* block) { *block = 1; }

// The per-thread streams of two threads are not ordered, so neither may reuse the other's free.
static bool reuses_across_threads() {
  void* blocks[2] = {};
  for (void*& block : blocks) {
    std::thread([&] {
      cudaMallocAsync(&block, 4096, 0);
      cudaMemsetAsync(block, 1, 4096, 0);
      cudaFreeAsync(block, 0);
    }).join();
  }
  return blocks[0] == blocks[1];
}

int main() {
  for (int i = 0; i < 10000; ++i) {
    int* block = nullptr;
    if (cudaMalloc(&block, 1000 << i % 4 * 4)) return 1;
    touch<<<1, 1>>>(block);
    if (cudaFree(block) || cudaMallocAsync(&block, 4096, 0)) return 2;
    touch<<<1, 1>>>(block);
    if (cudaFreeAsync(block, 0)) return 3;
  }
  const auto count = reinterpret_cast<uint64_t (*)(const char*)>(
      dlsym(dlopen("libcuda.so.1", RTLD_NOW), "vramsim_call_count"));
  std::printf("driver_allocations=%lu\n",
              count("cuMemAlloc") + count("cuMemCreate") + count("cuMemAllocAsync"));
  std::printf("reuses_across_threads=%d\n", reuses_across_threads());
  return cudaGetLastError();
}
