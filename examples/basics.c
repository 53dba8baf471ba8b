/* Allocating, freeing, statistics and errors, in plain C with no CUDA header or library. */

#include <inttypes.h>
#include <vramalloc/vramalloc.h>

#include "check.h"

int main(void) {
  const int device = 0;
  const size_t mib = 1 << 20;

  /* Optional. VRAMALLOC_CONF in the environment takes the same text. */
  CHECK_VRAM(vram_configure("limit:256MiB"));

  /* NULL is the default stream. Only the first round needs memory from the driver. */
  for (int round = 0; round < 100; ++round) {
    void* block = NULL;
    CHECK_VRAM(vram_alloc(&block, 48 * mib, device, NULL));
    CHECK_VRAM(vram_free(block, NULL));
  }

  vram_stats stats = {.size = sizeof stats};
  CHECK_VRAM(vram_get_stats(&stats, device));
  printf("vramalloc %s: %" PRIu64 " hits, %" PRIu64 " miss, %" PRIu64 " MiB cached\n",
         vram_version(), stats.hits, stats.misses, stats.cached.current / mib);

  /* A failure has a status and a cause, and leaves the allocator usable. */
  void* too_large = NULL;
  const vram_status status = vram_alloc(&too_large, 1024 * mib, device, NULL);
  CHECK(status == VRAM_ERROR_OUT_OF_MEMORY);
  printf("1 GiB is refused with %s: %s\n", vram_status_name(status), vram_last_error());

  CHECK_VRAM(vram_trim(device, 0));
  CHECK_VRAM(vram_get_stats(&stats, device));
  printf("after a trim, %" PRIu64 " bytes are reserved\n", stats.reserved.current);
  return 0;
}
