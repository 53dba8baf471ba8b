// What the adapters of RMM and CUB share.
#pragma once

#include <cuda_runtime_api.h>

#include <stdexcept>

#include "replay/errors.h"

namespace vram::bench {

inline void check(cudaError_t error) {
  if (error == cudaSuccess) return;
  cudaGetLastError();
  if (error == cudaErrorMemoryAllocation) throw replay::OutOfMemory(cudaGetErrorString(error));
  throw std::runtime_error(cudaGetErrorName(error));
}

// Makes `later` wait for the work now queued on `earlier`.
class OrderStreams {
 public:
  OrderStreams() { check(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming)); }

  void operator()(cudaStream_t earlier, cudaStream_t later) const {
    check(cudaEventRecord(event_, earlier));
    check(cudaStreamWaitEvent(later, event_));
  }

 private:
  cudaEvent_t event_ = nullptr;
};

}  // namespace vram::bench
