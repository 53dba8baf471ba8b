// For test programs that nvcc or a framework's flags compile, where GoogleTest is not at hand.
#pragma once

#include <cuda_runtime_api.h>
#include <vramalloc/vramalloc.h>
#include <vramsim.h>

#include <cstdio>
#include <cstdlib>
#include <string>

#define EXPECT(...)                                                                 \
  do {                                                                              \
    if (!(__VA_ARGS__)) {                                                           \
      std::fprintf(stderr, "%s:%d: false: %s\n", __FILE__, __LINE__, #__VA_ARGS__); \
      std::exit(1);                                                                 \
    }                                                                               \
  } while (false)

inline vram_stats stats_of(int device) {
  vram_stats stats{};
  stats.size = sizeof stats;
  EXPECT(vram_get_stats(&stats, device) == VRAM_OK);
  return stats;
}

inline vram_stats stats_of(cudaStream_t stream) {
  vram_stats stats{};
  stats.size = sizeof stats;
  EXPECT(vram_get_stream_stats(&stats, 0, stream) == VRAM_OK);
  return stats;
}

inline cudaStream_t new_stream() {
  cudaStream_t stream = nullptr;
  EXPECT(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) == cudaSuccess);
  return stream;
}

// Queues a write of the whole block, for the simulator's judge.
inline void write_on(cudaStream_t stream, const void* ptr, size_t bytes) {
  const uint64_t block = vramsim_block_begin(ptr, bytes);
  vramsim_block_access(block, stream);
  vramsim_block_end(block);
}

// The text of the `Exception` that `action` throws, or "" if it throws none.
template <typename Exception, typename Action>
std::string thrown(Action action) {
  try {
    action();
  } catch (const Exception& error) {
    return error.what();
  }
  return "";
}

inline int verdict() {
  if (vramsim_finding_count() != 0) std::fprintf(stderr, "%s\n", vramsim_finding(0));
  EXPECT(vramsim_finding_count() == 0);
  EXPECT(stats_of(0).live_blocks == 0);
  return 0;
}
