// Which calls wait for running kernels or hold them up, and which are legal during a capture.

#include <cuda_runtime_api.h>

#include <functional>
#include <thread>

#include "gpucheck/lane.h"

namespace vram::gpucheck {
namespace {

using namespace std::chrono_literals;
using Call = std::function<CUresult()>;

constexpr auto kKernelTime = 200ms;

// Makes the call while a kernel runs on `lane`. The kernel touches no memory that the call does.
void record_waiting(const std::string& key, Lane& lane, const Call& call) {
  lane.linger(kKernelTime);
  if (!simulated()) std::this_thread::sleep_for(10ms);  // Lets it start.
  CUresult result{};
  const double microseconds = microseconds_for([&] { result = call(); });
  const bool finished = DRIVER(cuStreamQuery)(lane.stream()) == CUDA_SUCCESS;
  record_result(key + ".result", result);
  record_flag(key + ".waited", finished);
  record_number(key + ".call_us", microseconds);
  record_count(key + ".longest_kernel_pause_ns", lane.finish().longest_pause_ns);
}

void record_frees(const std::function<CUresult(CUdeviceptr)>& release) {
  use_device(0);
  Lane blocking(CU_STREAM_DEFAULT);
  Lane non_blocking;
  for (const size_t bytes : {size_t{0}, size_t{256}, size_t{64 * kMiB}}) {
    const std::string what = bytes == 0 ? "null" : exact_size(bytes);
    for (Lane* lane : {&blocking, &non_blocking}) {
      const CUdeviceptr address = bytes == 0 ? 0 : plain_allocation(bytes);
      record_waiting(what + (lane == &blocking ? ".blocking_stream" : ".non_blocking_stream"),
                     *lane, [&] { return release(address); });
    }
  }
}

void driver_free() {
  record_frees([](CUdeviceptr address) { return DRIVER(cuMemFree)(address); });
}

// The two APIs number the errors that matter here alike.
void runtime_free() {
  must(static_cast<CUresult>(RUNTIME(cudaFree)(nullptr)), "cudaFree");
  record_frees([](CUdeviceptr address) {
    return static_cast<CUresult>(RUNTIME(cudaFree)(reinterpret_cast<void*>(address)));
  });
}

void free_with_a_busy_peer() {
  CUcontext owner = use_device(0);
  const CUdeviceptr addresses[] = {plain_allocation(64 * kMiB), plain_allocation(64 * kMiB)};
  CUcontext peer = use_device(1);
  Lane on_peer;
  const auto free_on_owner = [&](CUdeviceptr address) {
    MUST(cuCtxSetCurrent, owner);
    const CUresult result = DRIVER(cuMemFree)(address);
    MUST(cuCtxSetCurrent, peer);
    return result;
  };
  record_waiting("without_access", on_peer, [&] { return free_on_owner(addresses[0]); });
  record_result("enable_access", DRIVER(cuCtxEnablePeerAccess)(owner, 0));
  record_waiting("with_access", on_peer, [&] { return free_on_owner(addresses[1]); });
}

void context_event_and_destroyed_stream() {
  CUcontext context = use_device(0);
  CUevent on_stream = new_event();
  CUevent on_context = new_event();
  Lane lane;
  lane.linger(kKernelTime);
  MUST(cuEventRecord, on_stream, lane.stream());
  MUST(cuStreamDestroy, lane.stream());
  record_flag("work_was_pending", DRIVER(cuEventQuery)(on_stream) == CUDA_ERROR_NOT_READY);
  MUST(cuCtxRecordEvent, context, on_context);
  MUST(cuEventSynchronize, on_context);
  record_flag("covers_the_destroyed_stream", DRIVER(cuEventQuery)(on_stream) == CUDA_SUCCESS);
}

// A handle's whole life, one call at a time.
void for_each_mapping_call(const std::function<void(const std::string&, const Call&)>& observe) {
  const size_t page = page_bytes();
  const CUmemAllocationProp properties = device_memory();
  CUdeviceptr address = 0;
  CUmemGenericAllocationHandle handle = 0;
  observe("cuMemAddressReserve",
          [&] { return DRIVER(cuMemAddressReserve)(&address, page, 0, 0, 0); });
  observe("cuMemCreate", [&] { return DRIVER(cuMemCreate)(&handle, page, &properties, 0); });
  observe("cuMemMap", [&] { return DRIVER(cuMemMap)(address, page, 0, handle, 0); });
  observe("cuMemSetAccess", [&] { return grant_access(address, page); });
  observe("cuMemUnmap", [&] { return DRIVER(cuMemUnmap)(address, page); });
  observe("cuMemRelease", [&] { return DRIVER(cuMemRelease)(handle); });
  observe("cuMemAddressFree", [&] { return DRIVER(cuMemAddressFree)(address, page); });
}

void mapping_beside_a_kernel() {
  use_device(0);
  Lane lane;
  record_waiting("no_call", lane, [] { return CUDA_SUCCESS; });
  record_waiting("cuMemAlloc", lane, [] {
    CUdeviceptr address = 0;
    return DRIVER(cuMemAlloc)(&address, 64 * kMiB);
  });
  for_each_mapping_call(
      [&](const std::string& name, const Call& call) { record_waiting(name, lane, call); });
}

// Makes the call during a global capture on `stream`, with this thread in `mode`. If the capture
// is why it fails, makes it again afterwards, so that the next call has what it needs.
void record_in_capture(const std::string& name, CUstream stream, CUstreamCaptureMode mode,
                       const Call& call) {
  const std::string key = (mode == CU_STREAM_CAPTURE_MODE_RELAXED ? "relaxed." : "global.") + name;
  MUST(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
  MUST(cuThreadExchangeStreamCaptureMode, &mode);
  const CUresult result = call();
  MUST(cuThreadExchangeStreamCaptureMode, &mode);
  CUgraph graph = nullptr;
  record_result(key + ".result", result);
  record_flag(key + ".capture_survived",
              DRIVER(cuStreamEndCapture)(stream, &graph) == CUDA_SUCCESS);
  if (result != CUDA_SUCCESS) call();
}

constexpr CUstreamCaptureMode kModes[] = {CU_STREAM_CAPTURE_MODE_GLOBAL,
                                          CU_STREAM_CAPTURE_MODE_RELAXED};

void mapping_in_a_capture() {
  use_device(0);
  CUstream stream = new_stream();
  for (const CUstreamCaptureMode mode : kModes) {
    for_each_mapping_call([&](const std::string& name, const Call& call) {
      record_in_capture(name, stream, mode, call);
    });
  }
}

void other_calls_in_a_capture() {
  CUcontext context = use_device(0);
  CUstream stream = new_stream();
  CUstream other = new_stream();
  CUevent event = new_event();
  MUST(cuEventRecord, event, other);
  for (const CUstreamCaptureMode mode : kModes) {
    const auto observe = [&](const char* name, const Call& call) {
      record_in_capture(name, stream, mode, call);
    };
    CUdeviceptr address = 0;
    size_t bytes = 0;
    observe("cuMemAlloc", [&] { return DRIVER(cuMemAlloc)(&address, kMiB); });
    observe("cuMemFree", [&] { return DRIVER(cuMemFree)(address); });
    observe("cuMemGetInfo", [&] { return DRIVER(cuMemGetInfo)(&bytes, &bytes); });
    observe("cuEventQuery", [&] { return DRIVER(cuEventQuery)(event); });
    observe("cuEventSynchronize", [&] { return DRIVER(cuEventSynchronize)(event); });
    observe("cuStreamSynchronize", [&] { return DRIVER(cuStreamSynchronize)(other); });
    observe("cuCtxSynchronize", [&] { return DRIVER(cuCtxSynchronize)(); });
    CUmemoryPool pool = new_pool();
    observe("cuMemAllocFromPoolAsync",
            [&] { return DRIVER(cuMemAllocFromPoolAsync)(&address, kMiB, pool, other); });
    observe("cuMemFreeAsync", [&] { return DRIVER(cuMemFreeAsync)(address, other); });
    observe("cuMemPoolTrimTo", [&] { return DRIVER(cuMemPoolTrimTo)(pool, 0); });
  }
  // Last, because older drivers lack it.
  record_in_capture("cuCtxRecordEvent", stream, CU_STREAM_CAPTURE_MODE_RELAXED,
                    [&] { return DRIVER(cuCtxRecordEvent)(context, event); });
}

unsigned long long stream_id_of(CUstream stream) {
  unsigned long long id = 0;
  MUST(cuStreamGetId, stream, &id);
  return id;
}

void stream_ids() {
  CUcontext context = use_device(0);
  CUstream stream = new_stream();
  const unsigned long long id = stream_id_of(stream);
  for (const CUstreamCaptureMode mode : kModes) {
    unsigned long long again = 0;
    record_in_capture("cuStreamGetId", stream, mode,
                      [&] { return DRIVER(cuStreamGetId)(stream, &again); });
    record_flag("id_is_steady", again == id);
  }

  unsigned long long on_other_thread = 0;
  const unsigned long long on_this_thread = stream_id_of(CU_STREAM_PER_THREAD);
  std::thread([&] {
    MUST(cuCtxSetCurrent, context);
    on_other_thread = stream_id_of(CU_STREAM_PER_THREAD);
  }).join();
  record_flag("per_thread_ids_differ", on_other_thread != on_this_thread);
  record_flag("null_is_legacy", stream_id_of(nullptr) == stream_id_of(CU_STREAM_LEGACY));

  MUST(cuStreamDestroy, stream);
  CUstream next = new_stream();
  record_flag("handle_came_back", next == stream);
  record_flag("id_came_back", stream_id_of(next) == id);
}

}  // namespace

void add_waiting_probes(std::vector<Check>& checks) {
  checks.push_back({"probe/driver_free_waits", driver_free, 2});
  checks.push_back({"probe/runtime_free_waits", runtime_free, 2});
  checks.push_back({"probe/free_waits_for_peer", free_with_a_busy_peer, 2});
  checks.push_back({"probe/context_event", context_event_and_destroyed_stream, 3});
  checks.push_back({"probe/mapping_beside_kernel", mapping_beside_a_kernel, 4});
  checks.push_back({"probe/mapping_in_capture", mapping_in_a_capture, 4});
  checks.push_back({"probe/calls_in_capture", other_calls_in_a_capture, 7});
  checks.push_back({"probe/stream_ids", stream_ids, 8});
}

}  // namespace vram::gpucheck
