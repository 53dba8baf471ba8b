/* Another preloaded library, which wraps a function in the usual way. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

pid_t getppid(void) {
  pid_t (*next)(void) = (pid_t(*)(void))dlsym(RTLD_NEXT, "getppid");
  /* The preload library comes before this one, so its exports must not be found either. */
  const int is_right = next != getppid && dlsym(RTLD_NEXT, "cuMemAlloc_v2") == NULL;
  fprintf(stderr, "RTLD_NEXT is %s\n", is_right ? "right" : "wrong");
  return is_right ? next() : 0;
}
