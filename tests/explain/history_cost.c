/* Times warm calls on a registered stream under the options of VRAMALLOC_CONF.
 *
 *   history_cost [PAIRS [TAG]]
 */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <vramalloc/vramalloc.h>

enum { kBatches = 25, kLiveBlocks = 64 };

static void check(vram_status status) {
  if (status == VRAM_OK) return;
  fprintf(stderr, "%s\n", vram_last_error());
  abort();
}

static double now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

int main(int count, char** words) {
  const size_t pairs = (count > 1 ? strtoul(words[1], NULL, 10) : 250000) / kBatches + 1;
  vram_stream* stream = NULL;
  void* blocks[kLiveBlocks] = {NULL};
  double fastest = 0;
  check(vram_stream_register(&stream, 0, NULL));
  if (count > 2) check(vram_tag_push(words[2]));
  for (int batch = 0; batch < kBatches; ++batch) {
    const double start = now_ns();
    for (size_t i = 0; i < pairs; ++i) {
      void** block = &blocks[i % kLiveBlocks];
      check(vram_free_on(*block, stream));
      check(vram_alloc_on(block, 512 * (1 + i % 61), stream));
    }
    const double took = now_ns() - start;
    if (batch == 0 || took < fastest) fastest = took;
  }
  printf("%.1f ns per call\n", fastest / (double)(2 * pairs));
  return 0;
}
