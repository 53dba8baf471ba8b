#pragma once

#include <string>

#include "conformance/support.h"
#include "vramsim.h"

namespace sim_test {

using namespace conformance;

constexpr size_t kPage = 2 * kMiB;

// The kinds of the findings so far, such as "race unmap".
std::string findings();
vramsim_counts counts(int device = -1);
void* pointer_to(CUdeviceptr address);

uint64_t begin(CUdeviceptr address, size_t bytes);
// A whole life of a block: it begins, is accessed on `stream`, and ends.
void use(CUdeviceptr address, size_t bytes, CUstream stream);

// A fresh machine, with two non-blocking streams on device 0.
class Sim : public testing::Test {
 protected:
  void SetUp() override { start(""); }
  void start(const std::string& settings);

  CUcontext context = nullptr;
  CUstream a = nullptr;
  CUstream b = nullptr;
};

}  // namespace sim_test
