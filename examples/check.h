/* The examples stop at their first failure, and say why. */
#pragma once

#include <stdio.h>
#include <stdlib.h>

static inline void stop(const char* what, const char* why) {
  fprintf(stderr, "%s: %s\n", what, why);
  exit(1);
}

#define CHECK(condition) ((condition) ? (void)0 : stop(#condition, "does not hold"))

#define CHECK_VRAM(call) ((call) == VRAM_OK ? (void)0 : stop(#call, vram_last_error()))

#define CHECK_CUDA(call)                                                  \
  do {                                                                    \
    const cudaError_t outcome = (call);                                   \
    if (outcome != cudaSuccess) stop(#call, cudaGetErrorString(outcome)); \
  } while (0)
