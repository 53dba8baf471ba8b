// The C API's allocation, freeing and streams.

#include <cstddef>

#include "allocator/allocate.h"
#include "allocator/captures.h"
#include "allocator/free.h"
#include "allocator/registration.h"
#include "allocator/warm.h"
#include "capi/boundary.h"

using namespace vram;  // NOLINT(google-build-using-namespace): C functions cannot live inside it

namespace {

StreamName name_of(vram_stream* stream) {
  return StreamName::of(to_stream(not_null(stream, "stream")));
}

Request request_on(vram_stream* stream, size_t bytes) {
  const StreamName name = name_of(stream);
  return {bytes, name.registered->context->device(), name};
}

// Out of line, so that the warm functions need no stack frame for them.

[[gnu::noinline]] vram_status allocate_slowly(void** out, absl::FunctionRef<Request()> request) {
  return guarded([&] {
    *not_null(out, "out") = nullptr;
    *out = to_pointer(allocate(request()));
  });
}

[[gnu::noinline]] vram_status allocate_slowly(void** out, size_t bytes, vram_stream* stream) {
  return allocate_slowly(out, [&] { return request_on(stream, bytes); });
}

[[gnu::noinline]] vram_status allocate_slowly(void** out, size_t bytes, int device,
                                              CUstream stream) {
  return allocate_slowly(out, [&] { return Request{bytes, device, StreamName::raw(stream)}; });
}

vram_status free_slowly(void* ptr, absl::FunctionRef<StreamName()> name) {
  if (ptr == nullptr || gate::has(gate::kForked)) return VRAM_OK;
  const vram_status status = gate::has(gate::kExiting)
                                 ? VRAM_ERROR_PROCESS
                                 : guarded([&] { free_block(to_address(ptr), name()); });
  if (status != VRAM_ERROR_PROCESS) return status;
  forget_block(to_address(ptr));
  return VRAM_OK;
}

[[gnu::noinline]] vram_status free_slowly(void* ptr, vram_stream* stream) {
  return free_slowly(ptr, [&] { return name_of(stream); });
}

[[gnu::noinline]] vram_status free_slowly(void* ptr, CUstream stream) {
  return free_slowly(ptr, [&] { return StreamName::raw(stream); });
}

Request read_request(const vram_request* given) {
  constexpr uint32_t kKnownFlags = VRAM_ALLOC_UNORDERED | VRAM_ALLOC_STABLE;
  require_size(given, offsetof(vram_request, pool) + sizeof(void*), "vram_request");
  const auto* bytes = reinterpret_cast<const unsigned char*>(given);
  if ((given->flags & ~kKnownFlags) != 0 || std::any_of(bytes + sizeof *given, bytes + given->size,
                                                        [](auto byte) { return byte != 0; })) {
    fail(VRAM_ERROR_INVALID_ARGUMENT, "the request has flags or fields that version {} lacks",
         vram_version());
  }
  Request request{given->bytes, given->device, StreamName::raw(given->stream)};
  if ((given->flags & VRAM_ALLOC_UNORDERED) != 0) {
    request.stream = StreamName::none();
  } else if (given->registered != nullptr) {
    request = request_on(given->registered, given->bytes);
  }
  request.alignment = given->alignment;
  request.is_stable = (given->flags & VRAM_ALLOC_STABLE) != 0;
  request.pool = to_pool(given->pool);
  return request;
}

vram_status succeed(void** out, uint64_t address) {
  *out = to_pointer(address);
  return VRAM_OK;
}

}  // namespace

[[gnu::flatten]] vram_status vram_alloc(void** out, size_t bytes, int device, CUstream stream) {
  const uint64_t address = out != nullptr ? warm::allocate(device, stream, bytes) : 0;
  return address != 0 ? succeed(out, address) : allocate_slowly(out, bytes, device, stream);
}

[[gnu::flatten]] vram_status vram_free(void* ptr, CUstream stream) {
  if (ptr == nullptr || warm::free(stream, to_address(ptr))) return VRAM_OK;
  return free_slowly(ptr, stream);
}

[[gnu::flatten]] vram_status vram_alloc_on(void** out, size_t bytes, vram_stream* stream) {
  const bool is_valid = out != nullptr && stream != nullptr;
  const uint64_t address = is_valid ? warm::allocate(*to_stream(stream), bytes) : 0;
  return address != 0 ? succeed(out, address) : allocate_slowly(out, bytes, stream);
}

[[gnu::flatten]] vram_status vram_free_on(void* ptr, vram_stream* stream) {
  if (stream != nullptr && warm::free(*to_stream(stream), to_address(ptr))) return VRAM_OK;
  return free_slowly(ptr, stream);
}

vram_status vram_alloc_unordered(void** out, size_t bytes, int device) {
  return allocate_slowly(out, [&] { return Request{bytes, device, StreamName::none()}; });
}

vram_status vram_free_unordered(void* ptr) { return free_slowly(ptr, StreamName::none); }

vram_status vram_alloc_with(void** out, const vram_request* request) {
  return allocate_slowly(out, [&] { return read_request(request); });
}

vram_status vram_record_use(void* ptr, CUstream stream) {
  return guarded([&] {
    if (ptr != nullptr) record_use(to_address(ptr), StreamName::raw(stream));
  });
}

vram_status vram_record_use_on(void* ptr, vram_stream* stream) {
  return guarded([&] {
    const StreamName name = name_of(stream);
    if (ptr == nullptr || warm::record_use(*name.registered, to_address(ptr))) return;
    record_use(to_address(ptr), name);
  });
}

vram_status vram_stream_register(vram_stream** out, int device, CUstream stream) {
  return guarded([&] {
    *not_null(out, "out") = nullptr;
    *out = reinterpret_cast<vram_stream*>(register_stream(device, stream));
  });
}

vram_status vram_stream_unregister(vram_stream* stream) {
  return guarded([&] { unregister_stream(to_stream(not_null(stream, "stream"))); });
}

vram_status vram_pool_create(vram_pool** out, int device) {
  return guarded([&] {
    *not_null(out, "out") = nullptr;
    *out = reinterpret_cast<vram_pool*>(create_private_pool(device));
  });
}

vram_status vram_pool_release(vram_pool* pool) {
  return guarded([&] {
    if (!gate::has(gate::kForked)) release_private_pool(to_pool(not_null(pool, "pool")));
  });
}

vram_status vram_capture_begin(int device, CUstream stream, vram_pool* pool) {
  return guarded([&] { announce_capture(device, stream, to_pool(pool)); });
}

vram_status vram_capture_end(int device, CUstream stream) {
  return guarded([&] { end_announced_capture(device, stream); });
}
