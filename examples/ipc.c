/* Two processes share one block: the parent writes a question in it, and the child an answer. */

#define _POSIX_C_SOURCE 200809L

#include <cuda_runtime_api.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#include <vramalloc/vramalloc.h>

#include "check.h"

enum { kDevice = 0, kBytes = 64 };

/* Each side finishes its work before the other starts: ordering the two is up to the program. */
static void put_text(void* block, const char* text) {
  CHECK_CUDA(cudaMemcpy(block, text, strlen(text) + 1, cudaMemcpyHostToDevice));
  CHECK_CUDA(cudaStreamSynchronize(NULL));
}

static void expect_text(const char* reader, const void* block, const char* expected) {
  char text[kBytes];
  CHECK_CUDA(cudaMemcpy(text, block, kBytes, cudaMemcpyDeviceToHost));
  CHECK(strncmp(text, expected, kBytes) == 0);
  printf("the %s read \"%s\"\n", reader, text);
}

static void import_and_answer(int from_parent) {
  vram_ipc_handle handle;
  CHECK(read(from_parent, &handle, sizeof handle) == sizeof handle);

  void* block = NULL;
  CHECK_CUDA(cudaSetDevice(kDevice));
  CHECK_VRAM(vram_ipc_import(&block, NULL, &handle, kDevice));
  expect_text("child", block, "ping");
  put_text(block, "pong");
  CHECK_VRAM(vram_ipc_close(block, NULL));
}

static void export_and_ask(int to_child, pid_t child) {
  void* block = NULL;
  CHECK_CUDA(cudaSetDevice(kDevice));
  CHECK_VRAM(vram_alloc(&block, kBytes, kDevice, NULL));
  put_text(block, "ping");

  vram_ipc_handle handle;
  CHECK_VRAM(vram_ipc_export(&handle, block));
  CHECK(write(to_child, &handle, sizeof handle) == sizeof handle);

  int status = -1;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
  expect_text("parent", block, "pong");
  CHECK_VRAM(vram_free(block, NULL));
}

int main(void) {
  int ends[2];
  CHECK(pipe(ends) == 0);

  /* Before the first CUDA call, because a child forked after it cannot use CUDA. */
  const pid_t child = fork();
  CHECK(child >= 0);
  if (child == 0) {
    close(ends[1]);
    import_and_answer(ends[0]);
  } else {
    close(ends[0]);
    export_and_ask(ends[1], child);
  }
  return 0;
}
