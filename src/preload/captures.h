// The handlers that follow stream captures, for us and for the library.
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#include <optional>

#include "preload/contexts.h"

namespace vram::preload {

struct ExpectedCapture {
  Capture capture;
  bool is_announced = false;
};

// Empty if there is nothing to follow.
std::optional<ExpectedCapture> expect_capture(CUstream stream);
void settle_capture(const ExpectedCapture& expected, bool has_begun);

template <typename Function, typename... Arguments>
CUresult begin_capture(Function original, CUstream stream, Arguments... arguments) {
  const std::optional<ExpectedCapture> expected = expect_capture(stream);
  const CUresult result = original(stream, arguments...);
  if (expected) settle_capture(*expected, result == CUDA_SUCCESS);
  return result;
}

CUresult end_capture(PFN_cuStreamEndCapture_v10000 original, CUstream stream, CUgraph* graph);
CUresult destroy_stream(PFN_cuStreamDestroy_v4000 original, CUstream stream);

}  // namespace vram::preload
