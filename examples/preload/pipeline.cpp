// An ordinary CUDA program that knows nothing of vramalloc: it takes two buffers from cudaMalloc
// for each frame, and frees them again. It has no kernel, so it needs no nvcc:
//
//   g++ -I/usr/local/cuda/include pipeline.cpp -L/usr/local/cuda/lib64 -lcudart -o pipeline
//   vramalloc run -- ./pipeline

#include <cuda_runtime_api.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

static void check(cudaError_t error) {
  if (error == cudaSuccess) return;
  std::fprintf(stderr, "pipeline: %s\n", cudaGetErrorString(error));
  std::exit(1);
}

// Moves the frame's first row to its end, on the device.
static void scroll(std::vector<unsigned char>& frame, size_t row) {
  const size_t rest = frame.size() - row;
  void* input = nullptr;
  void* output = nullptr;
  check(cudaMalloc(&input, frame.size()));
  check(cudaMalloc(&output, frame.size()));
  check(cudaMemcpy(input, frame.data(), frame.size(), cudaMemcpyHostToDevice));
  check(cudaMemcpyAsync(output, static_cast<char*>(input) + row, rest, cudaMemcpyDeviceToDevice));
  check(cudaMemcpyAsync(static_cast<char*>(output) + rest, input, row, cudaMemcpyDeviceToDevice));
  check(cudaMemcpy(frame.data(), output, frame.size(), cudaMemcpyDeviceToHost));
  check(cudaFree(input));
  check(cudaFree(output));
}

int main() {
  constexpr int kFrames = 1000;
  constexpr size_t kWidth = 640;
  std::vector<unsigned char> frame(kWidth * 480);
  for (size_t i = 0; i < frame.size(); ++i) frame[i] = i % 251;

  for (int i = 0; i < kFrames; ++i) scroll(frame, kWidth);

  unsigned checksum = 0;
  for (const unsigned char pixel : frame) checksum = checksum * 31 + pixel;
  std::printf("%d frames, checksum %08x\n", kFrames, checksum);
}
