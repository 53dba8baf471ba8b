// Small CUDA programs that know nothing of vramalloc. Each checks what must hold in any case, and
// prints "key=value" lines for what the tests compare.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <vramsim.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>

inline constexpr size_t kMiB = size_t{1} << 20;

#define REQUIRE(condition) require((condition), #condition, __FILE__, __LINE__)
#define OK(call) require_success(static_cast<int>(call), #call, __FILE__, __LINE__)
#define SCENARIO(name)                                           \
  static void name();                                            \
  static const bool name##_is_known = add_scenario(#name, name); \
  static void name()

bool add_scenario(const char* name, void (*run)());
void require(bool holds, const char* text, const char* file, int line);
void require_success(int result, const char* text, const char* file, int line);

// The word after the scenario's name, or "".
const std::string& variant();
void show(const char* key, uint64_t value);

char* allocate(size_t bytes);
cudaStream_t non_blocking_stream();
vramsim_counts counts(int device = -1);
size_t free_memory();
inline CUdeviceptr address_of(const void* pointer) {
  return reinterpret_cast<CUdeviceptr>(pointer);
}

// Queues work on the whole block for the judge to see. The block must be freed next.
void use_for_the_last_time(const void* block, size_t bytes, cudaStream_t stream);
