#include "sim/support.h"

namespace sim_test {

std::string findings() {
  std::string kinds;
  for (size_t i = 0; vramsim_finding(i) != nullptr; ++i) {
    const std::string text = vramsim_finding(i);
    kinds += (i == 0 ? "" : " ") + text.substr(0, text.find(':'));
  }
  return kinds;
}

vramsim_counts counts(int device) {
  vramsim_counts result;
  vramsim_get_counts(&result, device);
  return result;
}

void* pointer_to(CUdeviceptr address) { return reinterpret_cast<void*>(address); }

uint64_t begin(CUdeviceptr address, size_t bytes) {
  return vramsim_block_begin(pointer_to(address), bytes);
}

void use(CUdeviceptr address, size_t bytes, CUstream stream) {
  const uint64_t block = begin(address, bytes);
  vramsim_block_access(block, stream);
  vramsim_block_end(block);
}

void Sim::start(const std::string& settings) {
  ASSERT_STREQ(vramsim_reset(settings.c_str()), nullptr);
  context = use_device(0);
  a = create_stream();
  b = create_stream();
}

}  // namespace sim_test
