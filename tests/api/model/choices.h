// Where a random program gets its decisions: a seed, or the bytes of a fuzzer's input.
#pragma once

#include <cstddef>
#include <cstdint>
#include <random>
#include <span>

namespace vram::test {

class Choices {
 public:
  explicit Choices(uint64_t seed) : random_(seed) {}
  explicit Choices(std::span<const uint8_t> input) : input_(input), from_input_(true) {}

  // From 0 to `count` - 1. Exhausted input gives 0.
  size_t below(size_t count) {
    if (!from_input_) return random_() % count;
    size_t value = 0;
    for (size_t rest = count - 1; rest != 0 && !input_.empty(); rest >>= 8U) {
      value = value << 8U | input_.front();
      input_ = input_.subspan(1);
    }
    return value % count;
  }

  bool one_in(size_t count) { return below(count) == count - 1; }

  template <typename Range>
  auto& among(Range& range) {
    return *std::next(std::begin(range), static_cast<ptrdiff_t>(below(std::size(range))));
  }

  [[nodiscard]] bool exhausted() const { return from_input_ && input_.empty(); }

 private:
  std::mt19937_64 random_;
  std::span<const uint8_t> input_;
  bool from_input_ = false;
};

}  // namespace vram::test
