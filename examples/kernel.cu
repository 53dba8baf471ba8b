// A kernel that works on vramalloc buffers.
//
// The simulated GPU queues kernels but does not execute them. There, pass --kernels-do-not-run: the
// program then checks its allocations, its launch and its copies, but not the arithmetic.

#include <cuda_runtime.h>

#include <numeric>
#include <string>
#include <vector>
#include <vramalloc/buffer.hpp>

#include "check.h"

__global__ void triple(const int* in, int* out, int count) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) out[i] = 3 * in[i];
}

int main(int argc, char** argv) try {
  const bool kernels_run = argc < 2 || std::string(argv[1]) != "--kernels-do-not-run";
  constexpr int kDevice = 0;
  constexpr int kCount = 1 << 20;
  constexpr int kThreads = 256;
  constexpr size_t kBytes = kCount * sizeof(int);

  cudaStream_t stream = nullptr;
  CHECK_CUDA(cudaSetDevice(kDevice));
  CHECK_CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));

  std::vector<int> input(kCount);
  std::vector<int> input_again(kCount);
  std::vector<int> output(kCount);
  std::iota(input.begin(), input.end(), 0);
  {
    const vramalloc::Buffer in(kBytes, kDevice, stream);
    const vramalloc::Buffer out(kBytes, kDevice, stream);
    CHECK_CUDA(cudaMemcpyAsync(in.data(), input.data(), kBytes, cudaMemcpyHostToDevice, stream));
    triple<<<kCount / kThreads, kThreads, 0, stream>>>(in.as<int>(), out.as<int>(), kCount);
    CHECK_CUDA(cudaGetLastError());
    CHECK_CUDA(
        cudaMemcpyAsync(input_again.data(), in.data(), kBytes, cudaMemcpyDeviceToHost, stream));
    CHECK_CUDA(cudaMemcpyAsync(output.data(), out.data(), kBytes, cudaMemcpyDeviceToHost, stream));
    // The buffers are freed here in stream order, so there is no need to wait first.
  }
  CHECK_CUDA(cudaStreamSynchronize(stream));
  CHECK_CUDA(cudaStreamDestroy(stream));

  CHECK(input_again == input);
  puts("the input came back unchanged");
  if (!kernels_run) {
    puts("the kernel was launched; its result was not checked");
    return 0;
  }
  for (int i = 0; i < kCount; ++i) CHECK(output[i] == 3 * input[i]);
  puts("the kernel's result is right");
} catch (const vramalloc::Error& error) {
  stop(vram_status_name(error.status()), error.what());
}
