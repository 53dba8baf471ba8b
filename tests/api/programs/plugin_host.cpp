// Loads the library as a plug-in: plugin_host LIBRARY load|allocate|reload. Prints what happened.

#include <dlfcn.h>
#include <vramalloc/vramalloc.h>

#include <cstdio>
#include <stdexcept>
#include <string_view>
#include <thread>

namespace {

class Plugin {
 public:
  explicit Plugin(const char* path) : handle_(dlopen(path, RTLD_NOW | RTLD_LOCAL)) {
    if (handle_ == nullptr) throw std::runtime_error("cannot open the library");
  }
  ~Plugin() { dlclose(handle_); }
  Plugin(const Plugin&) = delete;
  Plugin& operator=(const Plugin&) = delete;

  void allocate(void** out) const {
    report(find<decltype(vram_alloc)>("vram_alloc")(out, 4096, 0, nullptr));
  }
  void release(void* ptr) const { report(find<decltype(vram_free)>("vram_free")(ptr, nullptr)); }

 private:
  template <typename Function>
  Function* find(const char* name) const {
    return reinterpret_cast<Function*>(dlsym(handle_, name));
  }

  void report(vram_status status) const {
    std::printf("%s", find<decltype(vram_status_name)>("vram_status_name")(status));
    if (status != VRAM_OK)
      std::printf(": %s", find<decltype(vram_last_error)>("vram_last_error")());
    std::printf("\n");
  }

  void* handle_;
};

void run(const char* path, std::string_view scenario) {
  void* ptr = nullptr;
  if (scenario == "load") {
    const Plugin plugin(path);
    const bool loaded = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD) != nullptr;
    std::printf("driver loaded: %s\n", loaded ? "yes" : "no");
  } else if (scenario == "allocate") {
    const Plugin plugin(path);
    plugin.allocate(&ptr);
    plugin.allocate(&ptr);
  } else {
    // The thread ends, and later the process, after the library has been closed.
    std::thread([&] { Plugin(path).allocate(&ptr); }).join();
    Plugin(path).release(ptr);
    Plugin(path).allocate(&ptr);
    Plugin(path).release(ptr);
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) return 2;
  run(argv[1], argv[2]);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
