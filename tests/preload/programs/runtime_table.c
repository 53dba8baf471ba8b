/* NVIDIA's runtime fills its table of driver functions before it finds that it cannot start on the
 * simulator. This shows whose functions are in its data then. */
#define _GNU_SOURCE
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <string.h>

static int holds(struct dl_phdr_info* object, size_t size, void* function) {
  (void)size;
  if (object->dlpi_name[0] != '\0' && strstr(object->dlpi_name, "libcudart") == NULL) return 0;
  for (int i = 0; i < object->dlpi_phnum; ++i) {
    const ElfW(Phdr)* segment = &object->dlpi_phdr[i];
    if (segment->p_type == PT_LOAD && (segment->p_flags & PF_W) != 0 &&
        memmem((char*)object->dlpi_addr + segment->p_vaddr, segment->p_memsz, &function,
               sizeof function) != NULL) {
      return 1;
    }
  }
  return 0;
}

int main(int argc, char** argv) {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  cudaFree(NULL);
  for (int i = 1; i < argc; ++i) {
    void* function = dlsym(driver, argv[i]);
    Dl_info owner;
    if (dladdr(function, &owner) == 0) return 1;
    printf("%s=%s\n", argv[i],
           dl_iterate_phdr(holds, function) ? strrchr(owner.dli_fname, '/') + 1 : "absent");
  }
  return 0;
}
