// Which pool a device's stream-ordered allocations come from.

#include "sim/driver/memory.h"

namespace vramsim {
namespace {

CUresult get_pool(Function function, CUmemoryPool* out, CUdevice device, Pool* Device::*which) {
  return device_call(function, device, [&](World& w) {
    return give(out, w.pools.handle_of(*(w.devices[device].*which)));
  });
}

CUresult set_pool(Function function, CUdevice device, CUmemoryPool handle) {
  return pool_call(function, handle, [&](World& w, Pool& pool) {
    if (pool.state.device != device) return CUDA_ERROR_INVALID_VALUE;
    w.devices[device].current_pool = &pool;
    return CUDA_SUCCESS;
  });
}

// Pools of host and of managed memory are not simulated.
CUdevice device_at(const CUmemLocation* location, CUmemAllocationType type) {
  const bool simulated = location != nullptr && type == CU_MEM_ALLOCATION_TYPE_PINNED;
  return simulated ? place_of(*location) : CU_DEVICE_INVALID;
}

}  // namespace
}  // namespace vramsim

using namespace vramsim;

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool* out, CUdevice device) {
  return get_pool("cuDeviceGetDefaultMemPool", out, device, &Device::default_pool);
}

CUresult cuDeviceGetMemPool(CUmemoryPool* out, CUdevice device) {
  return get_pool("cuDeviceGetMemPool", out, device, &Device::current_pool);
}

CUresult cuDeviceSetMemPool(CUdevice device, CUmemoryPool pool) {
  return set_pool("cuDeviceSetMemPool", device, pool);
}

CUresult cuMemGetDefaultMemPool(CUmemoryPool* out, CUmemLocation* location,
                                CUmemAllocationType type) {
  return get_pool("cuMemGetDefaultMemPool", out, device_at(location, type), &Device::default_pool);
}

CUresult cuMemGetMemPool(CUmemoryPool* out, CUmemLocation* location, CUmemAllocationType type) {
  return get_pool("cuMemGetMemPool", out, device_at(location, type), &Device::current_pool);
}

CUresult cuMemSetMemPool(CUmemLocation* location, CUmemAllocationType type, CUmemoryPool pool) {
  return set_pool("cuMemSetMemPool", device_at(location, type), pool);
}
