/* What the tests cannot do from Python: have native frames with known names, and race. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <vramalloc/vramalloc.h>

enum { kWorkers = 3, kRounds = 300, kMiB = 1 << 20 };

static void require(int holds, const char* what) {
  if (holds) return;
  fprintf(stderr, "%s: %s\n", what, vram_last_error());
  abort();
}

#define OK(call) require((call) == VRAM_OK, #call)

static vram_status load_weights(size_t bytes) {
  void* block = NULL;
  return vram_alloc(&block, bytes, 0, NULL);
}

static void dump_at_exit(void) { OK(vram_dump("late.json", VRAM_FORMAT_SNAPSHOT)); }

static void run_out_of_memory(void) {
  require(atexit(dump_at_exit) == 0, "atexit"); /* first, so that it runs once CUDA is gone */
  while (load_weights((size_t)24 * kMiB) == VRAM_OK) {
  }
  puts(vram_last_error());
}

static void* work(void* tag) {
  for (size_t round = 0; round < kRounds; ++round) {
    void* tagged = NULL;
    void* plain = NULL;
    OK(vram_tag_push(tag));
    OK(vram_alloc(&tagged, 1 + round * 4099, 0, NULL));
    OK(vram_tag_pop());
    OK(vram_alloc(&plain, 512, 0, NULL));
    OK(vram_free(tagged, NULL));
    OK(vram_free(plain, NULL));
  }
  return NULL;
}

static void race(void) {
  static char tag[] = "work";
  pthread_t workers[kWorkers];
  for (int i = 0; i < kWorkers; ++i)
    require(!pthread_create(&workers[i], NULL, work, tag), "start");
  for (int round = 0; round < 12; ++round) {
    const char* text = NULL;
    void* block = NULL;
    OK(vram_configure(round % 4 == 3 ? "history:0,record_file:"
                                     : "history:50,record_file:/dev/null"));
    OK(vram_describe(&text, (vram_format)(round % (VRAM_FORMAT_CHROME_TRACE + 1))));
    require(vram_alloc(&block, (size_t)1 << 40, 0, NULL) == VRAM_ERROR_OUT_OF_MEMORY, "1 TiB");
    OK(vram_dump("/dev/null", VRAM_FORMAT_SNAPSHOT));
  }
  for (int i = 0; i < kWorkers; ++i) pthread_join(workers[i], NULL);

  vram_tag_stats stats = {.size = sizeof stats};
  OK(vram_get_tag_stats(&stats, 0, tag));
  require(stats.allocations == (uint64_t)kWorkers * kRounds, "each allocation counts once");
  require(stats.live_blocks == 0 && stats.requested.current == 0, "each free counts");
  OK(vram_check());
}

int main(int count, char** words) {
  if (count == 2 && strcmp(words[1], "threads") == 0) {
    race();
  } else {
    run_out_of_memory();
  }
  return 0;
}
