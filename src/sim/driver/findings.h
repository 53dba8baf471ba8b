#pragma once

#include <cinttypes>
#include <cstddef>
#include <deque>
#include <string>

namespace vramsim {

// What the client did wrong. All findings are counted, and the first few keep their text.
class Findings {
 public:
  __attribute__((format(printf, 3, 4), cold)) void add(const char* kind, const char* format, ...);

  size_t count() const { return count_; }
  const char* text(size_t index) const {
    return index < kept_.size() ? kept_[index].c_str() : nullptr;
  }

 private:
  size_t count_ = 0;
  std::deque<std::string> kept_;
};

}  // namespace vramsim
