#include "sim/runtime/state.h"

#include <array>
#include <mutex>

namespace vramsim::runtime {
namespace {

constexpr int kMaxDevices = 64;

std::mutex primaries_mutex;
std::array<CUcontext, kMaxDevices> primaries{};  // each holds one reference

bool is_running(int device) {
  unsigned flags = 0;
  int active = 0;
  return invoke(&Entries::cuDevicePrimaryCtxGetState, device, &flags, &active) == cudaSuccess &&
         active != 0;
}

int device_of_primary(CUcontext context) {
  const std::lock_guard lock(primaries_mutex);
  for (int device = 0; device < kMaxDevices; ++device) {
    if (primaries[device] == context) return device;
  }
  return -1;
}

}  // namespace

ThreadState& this_thread() {
  thread_local ThreadState state;
  return state;
}

cudaError_t report(cudaError_t error) {
  if (error != cudaSuccess && error != cudaErrorNotReady) this_thread().last_error = error;
  return error;
}

cudaError_t check_device(int device) {
  int count = 0;
  if (const cudaError_t error = invoke(&Entries::cuDeviceGetCount, &count)) return error;
  const bool exists = device >= 0 && device < count && device < kMaxDevices;
  return exists ? cudaSuccess : cudaErrorInvalidDevice;
}

cudaError_t primary_context(CUcontext* out, int device) {
  if (device < 0 || device >= kMaxDevices) return cudaErrorInvalidDevice;
  const std::lock_guard lock(primaries_mutex);
  CUcontext& primary = primaries[device];
  if (primary != nullptr && !is_running(device)) {
    // Someone reset it through the driver, which leaves our reference standing.
    invoke(&Entries::cuDevicePrimaryCtxRelease, device);
    primary = nullptr;
  }
  if (primary == nullptr) {
    CUcontext retained = nullptr;
    if (const cudaError_t error = invoke(&Entries::cuDevicePrimaryCtxRetain, &retained, device)) {
      return error;
    }
    primary = retained;
  }
  *out = primary;
  return cudaSuccess;
}

cudaError_t reset_primary_context(int device) {
  this_thread().device = device;
  this_thread().has_context = false;
  return invoke(&Entries::cuDevicePrimaryCtxReset, device);
}

cudaError_t current_device(int* out) {
  const cudaError_t error = invoke(&Entries::cuCtxGetDevice, out);
  if (error != cudaErrorDeviceUninitialized && error != cudaErrorContextIsDestroyed) return error;
  *out = this_thread().device;
  return cudaSuccess;
}

cudaError_t bind_context() {
  CUcontext context = nullptr;
  if (const cudaError_t error = invoke(&Entries::cuCtxGetCurrent, &context)) return error;
  ThreadState& thread = this_thread();
  const int device = context == nullptr ? thread.device : device_of_primary(context);
  if (device >= 0) {
    if (const cudaError_t error = primary_context(&context, device)) return error;
    if (const cudaError_t error = invoke(&Entries::cuCtxSetCurrent, context)) return error;
  }
  thread.has_context = true;
  return cudaSuccess;
}

}  // namespace vramsim::runtime
