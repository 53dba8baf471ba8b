#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <random>
#include <thread>
#include <vector>

#include "scenario.h"

SCENARIO(free_under_a_queued_copy) {
  constexpr size_t kBytes = 3 * kMiB;
  cudaStream_t reader = non_blocking_stream();
  cudaStream_t writer = non_blocking_stream();
  void* pinned = nullptr;
  OK(cudaMallocHost(&pinned, kBytes));
  char* const copy = static_cast<char*>(pinned);
  const auto has_arrived = [&](char value) {
    return std::count(copy, copy + kBytes, value) == kBytes;
  };

  uint64_t arrived_by_the_free = 0;
  for (char round = 1; round <= 20; ++round) {
    char* const first = allocate(kBytes);
    const uint64_t judged = vramsim_block_begin(first, kBytes);
    OK(cudaMemsetAsync(first, round, kBytes, reader));
    OK(cudaMemcpyAsync(copy, first, kBytes, cudaMemcpyDeviceToHost, reader));
    vramsim_block_end(judged);
    OK(cudaFree(first));
    arrived_by_the_free += has_arrived(round);

    char* const second = allocate(kBytes);
    const uint64_t judged_next = vramsim_block_begin(second, kBytes);
    OK(cudaMemsetAsync(second, 99, kBytes, writer));
    OK(cudaStreamSynchronize(writer));
    OK(cudaStreamSynchronize(reader));
    REQUIRE(has_arrived(round));
    vramsim_block_end(judged_next);
    OK(cudaFree(second));
  }
  show("arrived_by_the_free", arrived_by_the_free);
}

// Every way to allocate with every way to free, on threads that start with no context.
SCENARIO(threads_mix_all_calls) {
  const auto work = [](unsigned seed) {
    std::mt19937 random(seed);
    cudaStream_t stream = non_blocking_stream();
    for (int i = 0; i < 300; ++i) {
      const size_t bytes = size_t{1000} << random() % 13;
      const bool is_async = random() % 2 == 0;
      void* block = nullptr;
      OK(is_async ? cudaMallocAsync(&block, bytes, stream) : cudaMalloc(&block, bytes));
      use_for_the_last_time(block, bytes, stream);
      OK(random() % 2 == 0 ? cudaFreeAsync(block, stream) : cudaFree(block));
    }
  };
  std::vector<std::jthread> threads;
  for (unsigned seed = 0; seed < 4; ++seed) threads.emplace_back(work, seed);
}

// 110 MiB at the peak, and 11 MiB never freed. The variant says how it ends.
SCENARIO(leave_two_blocks) {
  cudaStream_t stream = non_blocking_stream();
  allocate(10 * kMiB);
  for (int i = 0; i < 10; ++i) {
    char* const scratch = allocate(60 * kMiB);
    void* ordered = nullptr;
    OK(cudaMallocAsync(&ordered, 40 * kMiB, stream));
    OK(cudaFreeAsync(ordered, stream));
    OK(cudaStreamSynchronize(stream));
    OK(cudaFree(scratch));
  }
  allocate(kMiB);
  if (variant() == "crash") raise(SIGKILL);
  if (variant() == "reset") OK(cudaDeviceReset());
}

SCENARIO(free_in_a_static_destructor) {
  OK(cudaFree(nullptr));
  static struct Holder {
    void* block = nullptr;
    ~Holder() { show("late_free", cudaFree(block)); }
  } holder;
  holder.block = allocate(kMiB);
}
