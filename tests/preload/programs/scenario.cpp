#include "scenario.h"

#include <unistd.h>

#include <map>

namespace {

std::map<std::string, void (*)()>& scenarios() {
  static std::map<std::string, void (*)()> all;
  return all;
}

std::string chosen_variant;

}  // namespace

bool add_scenario(const char* name, void (*run)()) { return scenarios().emplace(name, run).second; }

void require(bool holds, const char* text, const char* file, int line) {
  if (holds) return;
  std::fprintf(stderr, "%s:%d: %s\n", file, line, text);
  _exit(1);
}

void require_success(int result, const char* text, const char* file, int line) {
  if (result != 0) require(false, (text + (" gave " + std::to_string(result))).c_str(), file, line);
}

const std::string& variant() { return chosen_variant; }

void show(const char* key, uint64_t value) {
  std::printf("%s=%s\n", key, std::to_string(value).c_str());
  std::fflush(stdout);
}

char* allocate(size_t bytes) {
  void* block = nullptr;
  OK(cudaMalloc(&block, bytes));
  return static_cast<char*>(block);
}

cudaStream_t non_blocking_stream() {
  cudaStream_t stream = nullptr;
  OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

vramsim_counts counts(int device) {
  vramsim_counts found{};
  vramsim_get_counts(&found, device);
  return found;
}

size_t free_memory() {
  size_t free = 0;
  size_t total = 0;
  OK(cudaMemGetInfo(&free, &total));
  return free;
}

void use_for_the_last_time(const void* block, size_t bytes, cudaStream_t stream) {
  const uint64_t judged = vramsim_block_begin(block, bytes);
  vramsim_block_access(judged, stream);
  vramsim_block_end(judged);
}

int main(int argc, char** argv) {
  REQUIRE(argc >= 2 && scenarios().contains(argv[1]));
  if (argc > 2) chosen_variant = argv[2];
  scenarios().at(argv[1])();
  for (size_t i = 0; vramsim_finding(i) != nullptr; ++i) {
    std::fprintf(stderr, "%s\n", vramsim_finding(i));
  }
  show("findings", vramsim_finding_count());
  show("driver_allocations", vramsim_call_count("cuMemAlloc") + vramsim_call_count("cuMemCreate") +
                                 vramsim_call_count("cuMemAllocAsync") +
                                 vramsim_call_count("cuMemAllocFromPoolAsync"));
}
