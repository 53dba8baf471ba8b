// What the C++ adapters ask of the CUDA runtime.
#pragma once

#include <cuda_runtime_api.h>

#include <string>
#include <vramalloc/detail/requests.hpp>

namespace vramalloc {
namespace detail {

inline int device_or_current(int device) {
  if (device != kCurrentDevice) return device;
  const cudaError_t error = cudaGetDevice(&device);
  if (error != cudaSuccess) {
    const std::string cause = std::string("cudaGetDevice failed: ") + cudaGetErrorString(error);
    throw Error(VRAM_ERROR_DRIVER, cause.c_str());
  }
  return device;
}

// To the library NULL is the legacy default stream, whatever it means in the caller's code.
inline cudaStream_t explicit_stream(cudaStream_t stream) noexcept {
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
  if (stream == nullptr) return cudaStreamPerThread;
#endif
  return stream;
}

}  // namespace detail
}  // namespace vramalloc
