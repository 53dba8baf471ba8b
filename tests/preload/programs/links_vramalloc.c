/* Takes one block from the CUDA runtime and one from the library, and asks the library for the sum.
 */
#include <cuda_runtime_api.h>
#include <stdio.h>
#include <vramalloc/vramalloc.h>

int main(void) {
  void* block = NULL;
  vram_stats stats = {sizeof stats};
  if (cudaMalloc(&block, 3000) != cudaSuccess || vram_alloc(&block, 500, 0, NULL) != VRAM_OK ||
      vram_get_stats(&stats, 0) != VRAM_OK) {
    return 1;
  }
  printf("requested=%lu\n", stats.requested.current);
  return 0;
}
