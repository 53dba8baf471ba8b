// Every case starts the simulator and the library once, in a process of its own, and ends by
// checking the bytes read, the allocator's books and the judge's verdict.
#pragma once

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "api/support/blocks.h"
#include "api/support/gpu.h"
#include "api/support/verdict.h"

namespace vram::test {

// Whether a call failed with `expected` and a message that mentions `cause`.
testing::AssertionResult refused(vram_status status, vram_status expected,
                                 const std::string& cause = "");

class ApiTest : public testing::Test {
 protected:
  // `gpu` is in the syntax of VRAMALLOC_SIM and `options` in that of VRAMALLOC_CONF.
  static void start(const std::string& gpu = "", const std::string& options = "");
  void TearDown() override;
};

struct Variant {
  std::string backend;
  bool unmap_waits = false;
  bool registered = false;
};

std::vector<Variant> vmm_variants();
std::vector<Variant> backend_variants();
std::vector<Variant> backend_and_stream_variants();
std::string variant_name(const testing::TestParamInfo<Variant>& info);

class BackendTest : public ApiTest, public testing::WithParamInterface<Variant> {
 protected:
  static void start(const std::string& gpu = "", const std::string& options = "");
  // The same, but leaves CUDA unstarted.
  static void start_cold(const std::string& gpu = "", const std::string& options = "");
  // Raw or registered, as the variant says.
  static Stream new_stream(int device = 0);
  static bool backend_is(const std::string& name) { return GetParam().backend == name; }
};

}  // namespace vram::test

#define VRAM_TEST_SUITE(Suite, variants) \
  using Suite = BackendTest;             \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(variants), variant_name)
