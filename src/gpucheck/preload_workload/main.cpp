// A CUDA program that knows nothing of vramalloc, for the preload checks. It frees buffers under
// queued work, and prints a checksum of all that it reads back. With "cublas" it multiplies too.

#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <string_view>

namespace {

constexpr int kRounds = 200;
constexpr int kLargestSide = 512;
constexpr size_t kMostNumbers = size_t{kLargestSide} * kLargestSide;

[[noreturn]] void skip(const char* reason) {
  constexpr int kSkipped = 77;
  std::printf("%s\n", reason);
  std::exit(kSkipped);
}

void require(int result, const char* call) {
  if (result == 0) return;
  std::printf("%s gave %d\n", call, result);
  std::exit(1);
}
#define REQUIRE(call) require(call, #call)

// Loaded by name, so that the bundle need not carry it.
class Cublas {
 public:
  Cublas() {
    for (const char* name : {"libcublas.so.13", "/usr/local/cuda/lib64/libcublas.so.13",
                             "libcublas.so.12", "/usr/local/cuda/lib64/libcublas.so.12"}) {
      if (library_ == nullptr) library_ = dlopen(name, RTLD_NOW);
    }
    if (library_ == nullptr) skip("cuBLAS is not installed");
  }

  // With a handle of its own each time, so that cuBLAS allocates and frees too.
  void square(float* to, const float* from, int side, cudaStream_t stream) const {
    const float one = 1;
    const float zero = 0;
    void* handle = nullptr;
    call("cublasCreate_v2", &handle);
    call("cublasSetStream_v2", handle, stream);
    call("cublasSgemm_v2", handle, 0, 0, side, side, side, &one, from, side, from, side, &zero, to,
         side);
    call("cublasDestroy_v2", handle);
  }

 private:
  template <typename... Arguments>
  void call(const char* name, Arguments... arguments) const {
    const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(library_, name));
    require(function != nullptr ? function(arguments...) : -1, name);
  }

  void* library_ = nullptr;
};

float* pinned_numbers() {
  void* memory = nullptr;
  REQUIRE(cudaMallocHost(&memory, kMostNumbers * sizeof(float)));
  return static_cast<float*>(memory);
}

}  // namespace

int main(int argc, char** argv) {
  const cudaError_t start = cudaFree(nullptr);
  if (start == cudaErrorInsufficientDriver) skip("the driver is too old for the CUDA 13 runtime");
  require(start, "cudaFree(nullptr)");
  const Cublas* cublas = argc > 1 && argv[1] == std::string_view("cublas") ? new Cublas : nullptr;
  cudaStream_t worker = nullptr;
  cudaStream_t spoiler = nullptr;
  REQUIRE(cudaStreamCreateWithFlags(&worker, cudaStreamNonBlocking));
  REQUIRE(cudaStreamCreateWithFlags(&spoiler, cudaStreamNonBlocking));
  float* const input = pinned_numbers();
  float* const output = pinned_numbers();
  // Small whole numbers, whose products add up alike in any order.
  std::minstd_rand random(1);
  for (size_t i = 0; i < kMostNumbers; ++i) input[i] = static_cast<float>(random() % 8);

  uint64_t checksum = 0;
  std::chrono::duration<double> elapsed{0};
  for (int round = 0; round < kRounds; ++round) {
    const auto began = std::chrono::steady_clock::now();
    const int side = kLargestSide >> random() % 4;
    const size_t count = static_cast<size_t>(side) * side;
    const size_t bytes = count * sizeof(float);
    void* first = nullptr;
    void* second = nullptr;
    REQUIRE(cudaMalloc(&first, bytes));
    REQUIRE(cudaMallocAsync(&second, bytes, worker));
    REQUIRE(cudaMemcpyAsync(first, input, bytes, cudaMemcpyDefault, worker));
    if (cublas != nullptr) {
      cublas->square(static_cast<float*>(second), static_cast<float*>(first), side, worker);
    } else {
      REQUIRE(cudaMemcpyAsync(second, first, bytes, cudaMemcpyDefault, worker));
    }
    REQUIRE(cudaMemcpyAsync(output, second, bytes, cudaMemcpyDefault, worker));
    REQUIRE(cudaFreeAsync(second, worker));
    REQUIRE(cudaFree(first));

    REQUIRE(cudaMalloc(&first, bytes));
    REQUIRE(cudaMemsetAsync(first, 0, bytes, spoiler));
    REQUIRE(cudaStreamSynchronize(spoiler));
    REQUIRE(cudaStreamSynchronize(worker));
    REQUIRE(cudaFree(first));
    elapsed += std::chrono::steady_clock::now() - began;
    for (size_t i = 0; i < count; ++i) checksum = checksum * 31 + static_cast<uint64_t>(output[i]);
  }
  REQUIRE(cudaDeviceReset());
  std::printf("seconds %.6f\nresult %lx\n", elapsed.count(), checksum);
}
