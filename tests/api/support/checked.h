// Steps that must succeed. They throw, so that the fuzzer and the soak test can share them with
// GoogleTest, which reports the exception as the case's failure.
#pragma once

#include <cuda.h>
#include <vramalloc/vramalloc.h>

#include <string>

namespace vram::test {

// The caller's place. Clang 14, which builds the fuzzer, lacks std::source_location.
struct Where {
  explicit Where(const char* in_file = __builtin_FILE(), int at_line = __builtin_LINE())
      : file(in_file), line(at_line) {}
  const char* file;
  int line;
};

[[noreturn]] void fail(const std::string& what, Where where = Where());
void require(bool condition, const char* what, Where where = Where());
void require_equal(uint64_t actual, uint64_t expected, const char* what, Where where = Where());
void ok(vram_status status, Where where = Where());
void ok(CUresult result, Where where = Where());

// Whether `text` holds `part`, in any letter case.
bool mentions(const std::string& text, const std::string& part);

}  // namespace vram::test
