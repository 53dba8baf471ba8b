#include "api/support/fixture.h"

namespace vram::test {
namespace {

std::string joined(const std::string& first, const std::string& second) {
  return second.empty() ? first : first + "," + second;
}

}  // namespace

testing::AssertionResult refused(vram_status status, vram_status expected,
                                 const std::string& cause) {
  const std::string message = status == VRAM_OK ? "" : vram_last_error();
  if (status == expected && !message.empty() && mentions(message, cause)) {
    return testing::AssertionSuccess() << message;
  }
  return testing::AssertionFailure()
         << "wanted " << vram_status_name(expected) << " mentioning '" << cause << "', got "
         << vram_status_name(status) << " '" << message << "'";
}

void ApiTest::start(const std::string& gpu, const std::string& options) {
  plug_in_gpu(gpu);
  configure(options);
  use_device(0);
}

void ApiTest::TearDown() {
  vramsim_set_hook(nullptr, nullptr);
  vramsim_fail(nullptr, 0, 0, 0);
  if (HasFailure()) {
    require_silent_judge();  // A finding often explains the failure.
  } else {
    require_all_is_well();
  }
}

std::vector<Variant> vmm_variants() { return {{"vmm"}, {.backend = "vmm", .unmap_waits = true}}; }

std::vector<Variant> backend_variants() {
  std::vector<Variant> variants = vmm_variants();
  variants.insert(variants.end(), {{"malloc"}, {"async"}});
  return variants;
}

std::vector<Variant> backend_and_stream_variants() {
  std::vector<Variant> variants = backend_variants();
  variants.insert(variants.end(), {{.backend = "vmm", .registered = true},
                                   {.backend = "malloc", .registered = true}});
  return variants;
}

std::string variant_name(const testing::TestParamInfo<Variant>& info) {
  return info.param.backend + (info.param.unmap_waits ? "_unmap_waits" : "") +
         (info.param.registered ? "_registered" : "");
}

void BackendTest::start_cold(const std::string& gpu, const std::string& options) {
  plug_in_gpu(joined(GetParam().unmap_waits ? "unmap_waits:on" : "unmap_waits:off", gpu));
  configure(joined("backend:" + GetParam().backend, options));
}

void BackendTest::start(const std::string& gpu, const std::string& options) {
  start_cold(gpu, options);
  use_device(0);
}

Stream BackendTest::new_stream(int device) {
  return GetParam().registered ? registered_stream(device) : raw_stream(device);
}

}  // namespace vram::test
