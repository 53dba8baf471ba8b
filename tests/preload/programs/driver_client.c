/* 10,000 pairs through the driver API, found in the way that the argument names. */
#include <cuda.h>
#include <cudaTypedefs.h>
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

static const char* way = "";

static void* find(const char* symbol, const char* name, int version) {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  void* found = NULL;
  if (strcmp(way, "dlsym") == 0) return dlsym(driver, symbol);
  if (strcmp(way, "old_look_up") == 0) {
    PFN_cuGetProcAddress_v11030 get =
        (PFN_cuGetProcAddress_v11030)dlsym(driver, "cuGetProcAddress");
    get("cuGetProcAddress", (void**)&get, 11030, 0);
    get(name, &found, version, 0);
    return found;
  }
  PFN_cuGetProcAddress_v12000 get =
      (PFN_cuGetProcAddress_v12000)dlsym(driver, "cuGetProcAddress_v2");
  get("cuGetProcAddress", (void**)&get, 12000, 0, NULL);
  get(name, &found, version, 0, NULL);
  return found;
}

#ifdef LINKS_DRIVER
#define CALL(symbol, name, version) ((void)find, symbol)
#else
#define CALL(symbol, name, version) ((PFN_##name##_v##version)find(#symbol, #name, version))
#endif

int main(int argc, char** argv) {
  if (argc > 1) way = argv[1];
  CUcontext context = NULL;
  if (CALL(cuInit, cuInit, 2000)(0) ||
      CALL(cuDevicePrimaryCtxRetain, cuDevicePrimaryCtxRetain, 7000)(&context, 0) ||
      CALL(cuCtxSetCurrent, cuCtxSetCurrent, 4000)(context)) {
    return 1;
  }
  const PFN_cuMemAlloc_v3020 allocate = CALL(cuMemAlloc_v2, cuMemAlloc, 3020);
  const PFN_cuMemFree_v3020 release = CALL(cuMemFree_v2, cuMemFree, 3020);
  for (int i = 0; i < 10000; ++i) {
    CUdeviceptr block = 0;
    if (allocate(&block, 4096) || release(block)) return 2;
  }
  uint64_t (*count)(const char*) =
      (uint64_t(*)(const char*))dlsym(dlopen("libcuda.so.1", RTLD_NOW), "vramsim_call_count");
  printf("driver_allocations=%lu\n", count("cuMemAlloc") + count("cuMemCreate"));
  return 0;
}
