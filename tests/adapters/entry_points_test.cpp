// The functions of adapters.h, called as each framework calls them, on two simulated devices of
// 256 MiB.

#include <vramalloc/adapters.h>

#include <new>
#include <stdexcept>

#include "expect.h"

namespace {

constexpr size_t kMiB = 1 << 20;
// Two of these do not fit, so each takes the memory of the one before.
constexpr size_t kMost = 160 * kMiB;
constexpr size_t kTooMuch = 512 * kMiB;

void torch_orders_recorded_streams() {
  cudaStream_t own = new_stream();
  cudaStream_t side = new_stream();
  for (int round = 0; round < 2; ++round) {
    void* block = vram_torch_alloc(kMost, 0, own);
    vram_torch_record_stream(block, side);
    write_on(round == 0 ? side : own, block, kMost);
    vram_torch_free(block, kMost, 0, own);
  }
  int foreign = 0;
  vram_torch_record_stream(&foreign, side);
  vram_torch_empty_cache();
  EXPECT(stats_of(0).reserved.current == 0);
}

void torch_fails_by_throwing() {
  cudaStream_t stream = new_stream();
  EXPECT(vram_torch_alloc(0, 0, stream) == nullptr);
  EXPECT(thrown<std::runtime_error>([&] {
           vram_torch_alloc(kTooMuch, 0, stream);
         }).starts_with("CUDA out of memory. "));

  cudaGraph_t graph = nullptr;
  EXPECT(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal) == cudaSuccess);
  EXPECT(thrown<std::runtime_error>([&] { vram_torch_alloc(8, 0, stream); }).find("capture") !=
         std::string::npos);
  EXPECT(cudaStreamEndCapture(stream, &graph) == cudaSuccess);
}

void calls_without_a_stream_await_every_stream() {
  for (int round = 0; round < 2; ++round) {
    void* block = vram_cupy_alloc(nullptr, kMost, 0);
    write_on(new_stream(), block, kMost);
    vram_cupy_free(nullptr, block, 0);
    block = vram_onnx_alloc(kMost);
    write_on(new_stream(), block, kMost);
    vram_onnx_free(block);
  }
  EXPECT(!thrown<std::bad_alloc>([] { vram_cupy_alloc(nullptr, kTooMuch, 0); }).empty());
  EXPECT(!thrown<std::runtime_error>([] { vram_cupy_alloc(nullptr, 8, 2); }).empty());
}

void onnx_uses_the_current_device() {
  EXPECT(cudaSetDevice(1) == cudaSuccess);
  void* block = vram_onnx_alloc(kMiB);
  EXPECT(stats_of(1).requested.current == kMiB);
  EXPECT(vram_onnx_alloc(kTooMuch) == nullptr);
  vram_onnx_free(block);
  vram_onnx_free(nullptr);
  vram_onnx_empty_cache();
  EXPECT(stats_of(1).reserved.current == 0);
}

}  // namespace

// NOLINTNEXTLINE(bugprone-exception-escape): an exception fails the test
int main() {
  torch_orders_recorded_streams();
  torch_fails_by_throwing();
  calls_without_a_stream_await_every_stream();
  onnx_uses_the_current_device();
  return verdict();
}
