// Device code does not run: a kernel is work that takes its turn and touches nothing.

#include "sim/driver/execution.h"

namespace vramsim {
namespace {

CUresult load_module(Function function, CUmodule* out, const void* image) {
  return call(function, [&](World&) {
    if (image == nullptr) return CUDA_ERROR_INVALID_VALUE;
    return give(out, pointer_to(new_id()));
  });
}

CUresult launch(Function function, CUstream handle, bool valid, Action action) {
  return call(function, [&](World& w) {
    Stream* stream = nullptr;
    SIM_TRY(find_stream(w, handle, stream));
    return valid ? submit(w, *stream, {{}, std::move(action)}) : CUDA_ERROR_INVALID_VALUE;
  });
}

}  // namespace
}  // namespace vramsim

using namespace vramsim;

CUresult cuModuleLoadData(CUmodule* out, const void* image) {
  return load_module("cuModuleLoadData", out, image);
}

CUresult cuModuleLoadDataEx(CUmodule* out, const void* image, unsigned /*option_count*/,
                            CUjit_option* /*options*/, void** /*values*/) {
  return load_module("cuModuleLoadDataEx", out, image);
}

CUresult cuModuleUnload(CUmodule module) {
  return call("cuModuleUnload",
              [&](World&) { return module == nullptr ? CUDA_ERROR_INVALID_HANDLE : CUDA_SUCCESS; });
}

CUresult cuModuleGetFunction(CUfunction* out, CUmodule module, const char* name) {
  return call("cuModuleGetFunction", [&](World&) {
    if (module == nullptr) return CUDA_ERROR_INVALID_HANDLE;
    return name == nullptr ? CUDA_ERROR_INVALID_VALUE : give(out, pointer_to(new_id()));
  });
}

CUresult cuLaunchKernel(CUfunction kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z,
                        unsigned /*shared_bytes*/, CUstream stream, void** /*arguments*/,
                        void** /*extra*/) {
  const bool valid =
      kernel != nullptr && std::min({grid_x, grid_y, grid_z, block_x, block_y, block_z}) > 0;
  return launch("cuLaunchKernel", stream, valid, {});
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* user) {
  return launch("cuLaunchHostFunc", stream, function != nullptr,
                {[function, user] { function(user); }, true});
}
