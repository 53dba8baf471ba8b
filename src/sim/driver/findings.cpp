#include "sim/driver/findings.h"

#include <cstdarg>
#include <cstdio>

namespace vramsim {

void Findings::add(const char* kind, const char* format, ...) {
  constexpr size_t kMostKept = 1000;
  if (++count_ > kMostKept) return;
  char details[320];
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(details, sizeof details, format, arguments);
  va_end(arguments);
  kept_.push_back(std::string(kind) + ": " + details);
}

}  // namespace vramsim
