#include "api/support/checked.h"

#include <cstring>
#include <stdexcept>

namespace vram::test {

void fail(const std::string& what, Where where) {
  throw std::runtime_error(std::string(where.file) + ":" + std::to_string(where.line) + ": " +
                           what);
}

void require(bool condition, const char* what, Where where) {
  if (!condition) fail(std::string("expected that ") + what, where);
}

void require_equal(uint64_t actual, uint64_t expected, const char* what, Where where) {
  if (actual == expected) return;
  fail(std::string(what) + " is " + std::to_string(actual) + ", not " + std::to_string(expected),
       where);
}

void ok(vram_status status, Where where) {
  if (status == VRAM_OK) return;
  fail(std::string(vram_status_name(status)) + ": " + vram_last_error(), where);
}

void ok(CUresult result, Where where) {
  if (result == CUDA_SUCCESS) return;
  const char* name = "an unknown error";
  cuGetErrorName(result, &name);
  fail(std::string("the test's own driver call returned ") + name, where);
}

bool mentions(const std::string& text, const std::string& part) {
  return strcasestr(text.c_str(), part.c_str()) != nullptr;
}

}  // namespace vram::test
