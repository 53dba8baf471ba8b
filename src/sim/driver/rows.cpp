// Pitched memory, arrays, and the copies and memsets that go row by row.

#include <algorithm>
#include <bit>

#include "sim/driver/execution.h"
#include "sim/driver/memory.h"

namespace vramsim {
namespace {

// An array is plain memory whose address the program never learns.
constexpr uint64_t kArrayTag = uint64_t{1} << 62;

// Saturates at a size that no device has.
uint64_t product(uint64_t a, uint64_t b) {
  return b != 0 && a > kAddressLimit / b ? kAddressLimit + 1 : a * b;
}

// 0 for a format that is not simulated.
uint64_t channel_bytes(CUarray_format format) {
  switch (format) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8:
      return 1;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF:
      return 2;
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT:
      return 4;
    default:
      return 0;
  }
}

CUresult create_array(World& w, CUarray* out, const CUDA_ARRAY3D_DESCRIPTOR& shape) {
  const uint64_t row_bytes = product(shape.Width, shape.NumChannels * channel_bytes(shape.Format));
  if (out == nullptr || row_bytes == 0 || shape.NumChannels > 4 ||
      !std::has_single_bit(shape.NumChannels)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  const uint64_t rows =
      product(std::max<size_t>(shape.Height, 1), std::max<size_t>(shape.Depth, 1));
  Region* const region = allocate_plain(w, product(row_bytes, rows));
  if (region == nullptr) return CUDA_ERROR_OUT_OF_MEMORY;
  region->row_bytes = row_bytes;
  return give(out, pointer_to(region->range.begin ^ kArrayTag));
}

CUresult find_array(World& w, CUarray handle, Region*& out) {
  out = region_at(w, address_of(handle) ^ kArrayTag);
  return out != nullptr && out->row_bytes != 0 ? CUDA_SUCCESS : dead_handle(w, "array", handle);
}

// One half of a CUDA_MEMCPY2D.
struct Corner {
  size_t x;
  size_t y;
  CUmemorytype type;
  const void* host;
  CUdeviceptr device;
  CUarray array;
  size_t pitch;
};

CUresult locate(World& w, const Corner& corner, Rows rows, CopyEnd& out) {
  if (corner.type < CU_MEMORYTYPE_HOST || corner.type > CU_MEMORYTYPE_UNIFIED) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  const bool on_host = corner.type == CU_MEMORYTYPE_HOST;
  out = {.start = on_host ? address_of(corner.host) : corner.device,
         .may_be_pageable = on_host || corner.type == CU_MEMORYTYPE_UNIFIED,
         .pitch = corner.pitch};
  if (corner.type == CU_MEMORYTYPE_ARRAY) {
    Region* array = nullptr;
    SIM_TRY(find_array(w, corner.array, array));
    out.start = array->range.begin;
    out.pitch = array->row_bytes;
  }
  if (corner.x > out.pitch || rows.width > out.pitch - corner.x) return CUDA_ERROR_INVALID_VALUE;
  out.start += corner.y * out.pitch + corner.x;
  return CUDA_SUCCESS;
}

}  // namespace

CUresult copy_2d(Function function, const CUDA_MEMCPY2D* c, CUstream stream, bool async) {
  return call(function, [&](World& w) {
    if (c == nullptr) return CUDA_ERROR_INVALID_VALUE;
    const Rows rows{c->WidthInBytes, c->Height};
    const Corner to_corner{c->dstXInBytes, c->dstY,     c->dstMemoryType, c->dstHost,
                           c->dstDevice,   c->dstArray, c->dstPitch};
    const Corner from_corner{c->srcXInBytes, c->srcY,     c->srcMemoryType, c->srcHost,
                             c->srcDevice,   c->srcArray, c->srcPitch};
    CopyEnd to;
    CopyEnd from;
    SIM_TRY(locate(w, to_corner, rows, to));
    SIM_TRY(locate(w, from_corner, rows, from));
    return copy_rows(w, to, from, rows, stream, async);
  });
}

uint64_t Rows::extent(uint64_t pitch) const {
  return std::min(width, kAddressLimit + 1) + product(pitch, count - 1);
}

}  // namespace vramsim

using namespace vramsim;

CUresult cuMemAllocPitch_v2(CUdeviceptr* out, size_t* pitch, size_t width, size_t height,
                            unsigned element_bytes) {
  return call("cuMemAllocPitch", [&](World& w) {
    if (out == nullptr || pitch == nullptr || width == 0 || width > kLongestPitch || height == 0 ||
        (element_bytes != 4 && element_bytes != 8 && element_bytes != 16)) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    const Region* const region = allocate_plain(w, product(round_up(width, kAlignment), height));
    if (region == nullptr) return CUDA_ERROR_OUT_OF_MEMORY;
    *pitch = round_up(width, kAlignment);
    return give(out, region->range.begin);
  });
}

CUresult cuArrayCreate_v2(CUarray* out, const CUDA_ARRAY_DESCRIPTOR* shape) {
  return call("cuArrayCreate", [&](World& w) {
    if (shape == nullptr) return CUDA_ERROR_INVALID_VALUE;
    return create_array(w, out,
                        {shape->Width, shape->Height, 0, shape->Format, shape->NumChannels});
  });
}

CUresult cuArray3DCreate_v2(CUarray* out, const CUDA_ARRAY3D_DESCRIPTOR* shape) {
  return call("cuArray3DCreate", [&](World& w) {
    return shape == nullptr ? CUDA_ERROR_INVALID_VALUE : create_array(w, out, *shape);
  });
}

CUresult cuArrayDestroy(CUarray handle) {
  return call("cuArrayDestroy", [&](World& w) {
    Region* array = nullptr;
    SIM_TRY(find_array(w, handle, array));
    w.judge.expect_idle(array->range, nullptr, "free", "cuArrayDestroy");
    release_region(w, *array);
    return CUDA_SUCCESS;
  });
}

CUresult cuMemcpy2D_v2(const CUDA_MEMCPY2D* copy) {
  return copy_2d("cuMemcpy2D", copy, CU_STREAM_LEGACY, false);
}

CUresult cuMemcpy2DUnaligned_v2(const CUDA_MEMCPY2D* copy) {
  return copy_2d("cuMemcpy2DUnaligned", copy, CU_STREAM_LEGACY, false);
}

CUresult cuMemcpy2DAsync_v2(const CUDA_MEMCPY2D* copy, CUstream stream) {
  return copy_2d("cuMemcpy2DAsync", copy, stream, true);
}

CUresult cuMemsetD2D8_v2(CUdeviceptr to, size_t pitch, unsigned char value, size_t width,
                         size_t height) {
  return fill("cuMemsetD2D8", to, value, 1, width, CU_STREAM_LEGACY, height, pitch);
}

CUresult cuMemsetD2D8Async(CUdeviceptr to, size_t pitch, unsigned char value, size_t width,
                           size_t height, CUstream stream) {
  return fill("cuMemsetD2D8Async", to, value, 1, width, stream, height, pitch);
}
