#include <dlfcn.h>

#include "preload/hook_list.h"
#include "scenario.h"

namespace {

Dl_info describe(void* function) {
  Dl_info info{};
  REQUIRE(dladdr(function, &info) != 0);
  return info;
}

}  // namespace

// For any version and flag we give our function of the same symbol as the driver's, or the driver's
// own answer.
SCENARIO(look_up_every_version) {
  void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  const auto unhooked_dlsym =
      reinterpret_cast<decltype(&dlsym)>(dlsym(RTLD_DEFAULT, "vramalloc_preload_unhooked_dlsym"));
  const auto drivers =
      reinterpret_cast<PFN_cuGetProcAddress_v12000>(unhooked_dlsym(driver, "cuGetProcAddress_v2"));
#define NAME_OF(symbol, name, ...) #name,
  uint64_t hooks = 0;
  for (const char* name : {VRAM_HOOKS(NAME_OF) "cuInit", "cuMemFreeHost", "cuNoSuchFunction", ""}) {
    for (const int version : {0, 2000, 3020, 4010, 7000, 10000, 10010, 11000, 11020, 11030, 11040,
                              12000, 12030, 12050, 13000, 13010, 99000}) {
      for (const cuuint64_t flags : {0, 1, 2}) {
        void* ours = nullptr;
        void* theirs = nullptr;
        CUdriverProcAddressQueryResult our_status{};
        CUdriverProcAddressQueryResult their_status{};
        REQUIRE(cuGetProcAddress_v2(name, &ours, version, flags, &our_status) ==
                drivers(name, &theirs, version, flags, &their_status));
        REQUIRE(our_status == their_status && (ours == nullptr) == (theirs == nullptr));
        if (ours == nullptr) continue;
        const char* const symbol = describe(theirs).dli_sname;
        if (symbol == nullptr) {  // the simulator knows the name, but exports no such function
          REQUIRE(ours == theirs);
          continue;
        }
        require(describe(ours).dli_sname == std::string(symbol), symbol, __FILE__, __LINE__);
        // Our exports come first, so this holds only if every one of them is handed out.
        REQUIRE(ours == dlsym(RTLD_DEFAULT, symbol) && ours == dlsym(driver, symbol));
        hooks += ours != theirs;
      }
    }
  }
  show("hooks", hooks);
}
