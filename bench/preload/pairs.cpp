// Times pairs of allocation and free in a program that knows nothing of vramalloc. costs.py runs it
// with and without the preload library.

#include <benchmark/benchmark.h>
#include <cuda_runtime_api.h>
#include <vramsim.h>

namespace {

constexpr size_t kBytes = size_t{4} << 20;

vramsim_counts counts_now() {
  vramsim_counts counts{};
  vramsim_get_counts(&counts, -1);
  return counts;
}

template <typename Pair>
void time_pairs(benchmark::State& state, Pair pair) {
  bool has_failed = pair();  // which fills the cache
  const vramsim_counts before = counts_now();
  for ([[maybe_unused]] auto turn : state) has_failed |= pair();
  const vramsim_counts after = counts_now();
  if (has_failed) state.SkipWithError("a CUDA call failed");
  const auto each = [](uint64_t count) {
    return benchmark::Counter(static_cast<double>(count), benchmark::Counter::kAvgIterations);
  };
  state.counters["driver_calls"] = each(after.calls - before.calls);
  state.counters["memory_calls"] = each(after.memory_calls - before.memory_calls);
}

void plain_pairs(benchmark::State& state) {
  void* block = nullptr;
  time_pairs(state, [&] {
    return cudaMalloc(&block, kBytes) != cudaSuccess || cudaFree(block) != cudaSuccess;
  });
}
BENCHMARK(plain_pairs);

void async_pairs(benchmark::State& state) {
  void* block = nullptr;
  cudaStream_t stream = nullptr;
  cudaStreamCreate(&stream);
  time_pairs(state, [&] {
    return cudaMallocAsync(&block, kBytes, stream) != cudaSuccess ||
           cudaFreeAsync(block, stream) != cudaSuccess;
  });
  cudaStreamDestroy(stream);
}
BENCHMARK(async_pairs);

}  // namespace

BENCHMARK_MAIN();
