// What the driver's calls cost the host.

#include <algorithm>
#include <map>
#include <thread>

#include "gpucheck/gpu.h"

#define TIME(times, name, ...) (times).add(#name, [&] { MUST(name, __VA_ARGS__); })

namespace vram::gpucheck {
namespace {

class Times {
 public:
  // Calls that cost less than reading the clock are timed `batch` at a time.
  template <typename Call>
  void add(const std::string& name, const Call& call, int batch = 1) {
    const double total = microseconds_for([&] {
      for (int i = 0; i < batch; ++i) call();
    });
    samples_[name].push_back(total / batch);
  }

  void merge(const Times& other) {
    for (const auto& [name, more] : other.samples_) {
      samples_[name].insert(samples_[name].end(), more.begin(), more.end());
    }
  }

  void record(const std::string& setting) {
    for (auto& [name, samples] : samples_) {
      std::sort(samples.begin(), samples.end());
      const std::string key = setting + "." + name;
      record_number(key + ".median_us", samples[samples.size() / 2]);
      record_number(key + ".worst_us", samples.back());
    }
  }

 private:
  std::map<std::string, std::vector<double>> samples_;
};

// The sizes of which eight fit easily.
std::vector<size_t> sizes_from(size_t smallest) {
  std::vector<size_t> sizes;
  for (size_t bytes = smallest; bytes <= std::min<size_t>(kGiB, free_bytes() / 16); bytes *= 8) {
    sizes.push_back(bytes);
  }
  return sizes;
}

Times map_and_unmap(size_t bytes, size_t count, bool with_peer = false) {
  Times times;
  const CUmemAllocationProp properties = device_memory();
  std::vector<CUmemGenericAllocationHandle> handles(count);
  CUdeviceptr base = 0;
  TIME(times, cuMemAddressReserve, &base, count * bytes, 0, 0, 0);
  for (size_t i = 0; i < count; ++i) {
    const CUdeviceptr address = base + i * bytes;
    TIME(times, cuMemCreate, &handles[i], bytes, &properties, 0);
    TIME(times, cuMemMap, address, bytes, 0, handles[i], 0);
    times.add("cuMemSetAccess", [&] { must(grant_access(address, bytes), "cuMemSetAccess"); });
    if (!with_peer) continue;
    times.add("cuMemSetAccess_peer",
              [&] { must(grant_access(address, bytes, 1), "cuMemSetAccess"); });
  }
  for (size_t i = 0; i < count; ++i) {
    TIME(times, cuMemUnmap, base + i * bytes, bytes);
    TIME(times, cuMemRelease, handles[i]);
  }
  TIME(times, cuMemAddressFree, base, count * bytes);
  return times;
}

void handles_by_size() {
  use_device(0);
  for (const size_t bytes : sizes_from(page_bytes())) {
    map_and_unmap(bytes, bytes <= 16 * kMiB ? 32 : 8).record(exact_size(bytes));
  }
}

void handles_by_count() {
  use_device(0);
  const size_t page = page_bytes();
  for (size_t count = 16; count <= 4096 && count * page <= free_bytes() / 2; count *= 16) {
    const std::string setting = std::to_string(count) + "_handles";
    map_and_unmap(page, count).record(setting);

    const CUdeviceptr base = reserve(count * page);
    for (size_t i = 0; i < count; ++i) {
      const CUmemGenericAllocationHandle handle = new_handle(page);
      MUST(cuMemMap, base + i * page, page, 0, handle, 0);
      MUST(cuMemRelease, handle);
    }
    record_number(setting + ".one_cuMemSetAccess_for_all_us", microseconds_for([&] {
                    must(grant_access(base, count * page), "cuMemSetAccess");
                  }));
  }
}

void handles_by_threads() {
  CUcontext context = use_device(0);
  const size_t page = page_bytes();
  map_and_unmap(page, 1);  // Whatever is going to throw throws here, not on a thread.
  for (const size_t count : {1, 2, 8}) {
    std::vector<Times> times(count);
    std::vector<std::thread> threads;
    for (Times& own : times) {
      threads.emplace_back([&] {
        MUST(cuCtxSetCurrent, context);
        own = map_and_unmap(page, 32);
      });
    }
    for (std::thread& thread : threads) thread.join();
    Times all;
    for (const Times& own : times) all.merge(own);
    all.record(std::to_string(count) + "_threads");
  }
}

void handles_with_a_peer() {
  use_device(1);
  use_device(0);
  map_and_unmap(page_bytes(), 64, true).record("one_peer");
}

void plain_allocations() {
  use_device(0);
  for (const size_t bytes : sizes_from(4 * kKiB)) {
    Times times;
    CUdeviceptr addresses[8];
    for (CUdeviceptr& address : addresses) TIME(times, cuMemAlloc, &address, bytes);
    for (const CUdeviceptr address : addresses) TIME(times, cuMemFree, address);
    times.record(exact_size(bytes));
  }
}

void pool_allocations() {
  use_device(0);
  CUstream stream = new_stream();
  for (const size_t bytes : sizes_from(4 * kKiB)) {
    CUmemoryPool pool = new_pool();
    for (const char* state : {".cold", ".warm"}) {
      Times times;
      CUdeviceptr addresses[8];
      for (CUdeviceptr& address : addresses) {
        TIME(times, cuMemAllocFromPoolAsync, &address, bytes, pool, stream);
      }
      for (const CUdeviceptr address : addresses) TIME(times, cuMemFreeAsync, address, stream);
      MUST(cuStreamSynchronize, stream);
      times.record(exact_size(bytes) + state);
    }
    record_number(exact_size(bytes) + ".cuMemPoolTrimTo_us",
                  microseconds_for([&] { MUST(cuMemPoolTrimTo, pool, 0); }));
    MUST(cuMemPoolDestroy, pool);
  }
}

// The calls that a warm allocation or free on a raw stream handle may make.
void stream_and_event_calls() {
  constexpr int kBatch = 200;
  CUcontext context = use_device(0);
  CUstream stream = new_stream();
  CUstream other = new_stream();
  CUevent event = new_event();
  unsigned long long id = 0;
  CUstreamCaptureStatus capturing{};
  Times times;
  const auto time = [&](const char* name, const auto& call) {
    for (int i = 0; i < 15; ++i)
      times.add(
          name, [&] { must(call(), name); }, kBatch);
  };
  time("cuCtxGetCurrent", [&] { return DRIVER(cuCtxGetCurrent)(&context); });
  time("cuCtxGetId", [&] { return DRIVER(cuCtxGetId)(context, &id); });
  time("cuStreamGetId", [&] { return DRIVER(cuStreamGetId)(stream, &id); });
  time("cuStreamGetCtx", [&] { return DRIVER(cuStreamGetCtx)(stream, &context); });
  time("cuStreamIsCapturing", [&] { return DRIVER(cuStreamIsCapturing)(stream, &capturing); });
  time("cuEventRecord", [&] { return DRIVER(cuEventRecord)(event, stream); });
  time("cuStreamWaitEvent", [&] { return DRIVER(cuStreamWaitEvent)(other, event, 0); });
  MUST(cuCtxSynchronize);
  time("cuEventQuery", [&] { return DRIVER(cuEventQuery)(event); });
  time("cuCtxSynchronize", [&] { return DRIVER(cuCtxSynchronize)(); });
  times.record("idle");
}

void context_events_by_streams() {
  CUcontext context = use_device(0);
  CUevent event = new_event();
  const CUdeviceptr scratch = plain_allocation(kKiB);
  std::vector<CUstream> streams;
  for (const size_t count : {1, 16, 256}) {
    while (streams.size() < count) streams.push_back(new_stream());
    Times times;
    for (int round = 0; round < 25; ++round) {
      for (size_t i = 0; i < count; ++i) MUST(cuMemsetD32Async, scratch + 4 * i, 0, 1, streams[i]);
      TIME(times, cuCtxRecordEvent, context, event);
      MUST(cuEventSynchronize, event);
    }
    times.record(std::to_string(count) + "_streams");
  }
}

}  // namespace

void add_latency_probes(std::vector<Check>& checks) {
  checks.push_back({"latency/handles_by_size", handles_by_size, 10});
  checks.push_back({"latency/handles_by_count", handles_by_count, 10});
  checks.push_back({"latency/handles_by_threads", handles_by_threads, 10});
  checks.push_back({"latency/handles_with_a_peer", handles_with_a_peer, 10});
  checks.push_back({"latency/plain_allocations", plain_allocations, 10});
  checks.push_back({"latency/pool_allocations", pool_allocations, 10});
  checks.push_back({"latency/streams_and_events", stream_and_event_calls, 8});
  checks.push_back({"latency/context_events", context_events_by_streams, 3});
}

}  // namespace vram::gpucheck
