// A temporary buffer inside a CUDA graph capture. Its memory stays the graph's, whatever else the
// program allocates, until the graph and its executable are gone.

#include <cuda_runtime_api.h>

#include <algorithm>
#include <vector>
#include <vramalloc/buffer.hpp>

#include "check.h"

namespace {

constexpr int kDevice = 0;
constexpr size_t kBytes = 8 << 20;

// Records "copy `in` to `out`, by way of a temporary".
cudaGraphExec_t capture_copy(const vramalloc::Buffer& in, const vramalloc::Buffer& out,
                             cudaStream_t stream) {
  CHECK_CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  {
    const vramalloc::Buffer temporary(kBytes, kDevice, stream);
    CHECK_CUDA(cudaMemcpyAsync(temporary.data(), in.data(), kBytes, cudaMemcpyDefault, stream));
    CHECK_CUDA(cudaMemcpyAsync(out.data(), temporary.data(), kBytes, cudaMemcpyDefault, stream));
  }
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  CHECK_CUDA(cudaStreamEndCapture(stream, &graph));
  CHECK_CUDA(cudaGraphInstantiate(&executable, graph, 0));
  CHECK_CUDA(cudaGraphDestroy(graph));
  return executable;
}

bool holds_only(const vramalloc::Buffer& buffer, int value, cudaStream_t stream) {
  std::vector<unsigned char> bytes(buffer.size());
  CHECK_CUDA(cudaMemcpyAsync(bytes.data(), buffer.data(), bytes.size(), cudaMemcpyDefault, stream));
  CHECK_CUDA(cudaStreamSynchronize(stream));
  return std::all_of(bytes.begin(), bytes.end(), [=](unsigned char byte) { return byte == value; });
}

void launch_among_other_work(cudaStream_t stream) {
  const vramalloc::Buffer in(kBytes, kDevice, stream);
  const vramalloc::Buffer out(kBytes, kDevice, stream);
  cudaGraphExec_t copy = capture_copy(in, out, stream);

  for (int launch = 1; launch <= 3; ++launch) {
    // An allocator that knew nothing of graphs would hand out the temporary's memory here.
    const vramalloc::Buffer bystander(kBytes, kDevice, stream);
    CHECK_CUDA(cudaMemsetAsync(bystander.data(), 0xEE, kBytes, stream));
    CHECK_CUDA(cudaMemsetAsync(in.data(), launch, kBytes, stream));
    CHECK_CUDA(cudaGraphLaunch(copy, stream));
    CHECK(holds_only(out, launch, stream));
    CHECK(holds_only(bystander, 0xEE, stream));
    printf("launch %d copied its bytes and touched no others\n", launch);
  }
  CHECK_CUDA(cudaGraphExecDestroy(copy));
}

}  // namespace

int main() try {
  cudaStream_t stream = nullptr;
  CHECK_CUDA(cudaSetDevice(kDevice));
  CHECK_CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  launch_among_other_work(stream);
  CHECK_CUDA(cudaStreamDestroy(stream));
} catch (const vramalloc::Error& error) {
  stop(vram_status_name(error.status()), error.what());
}
