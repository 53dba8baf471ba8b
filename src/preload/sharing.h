// The handlers of calls that let another process, device or context reach a block.
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

namespace vram::preload {

CUresult get_ipc_handle(PFN_cuIpcGetMemHandle_v4010 original, CUipcMemHandle* out,
                        CUdeviceptr address);
CUresult export_range(PFN_cuMemGetHandleForAddressRange_v11070 original, void* out,
                      CUdeviceptr address, size_t bytes, CUmemRangeHandleType type,
                      unsigned long long flags);  // NOLINT(google-runtime-int): the driver's type
CUresult set_pointer_attribute(PFN_cuPointerSetAttribute_v6000 original, const void* value,
                               CUpointer_attribute attribute, CUdeviceptr address);

CUresult enable_peer_access(PFN_cuCtxEnablePeerAccess_v4000 original, CUcontext owner,
                            unsigned flags);
CUresult set_pool_access(PFN_cuMemPoolSetAccess_v11020 original, CUmemoryPool pool,
                         const CUmemAccessDesc* grants, size_t count);

}  // namespace vram::preload
