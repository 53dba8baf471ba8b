#pragma once

#include <bit>
#include <cstdint>
#include <random>
#include <utility>
#include <vector>

namespace vram::bench {

// The same numbers with every standard library, which <random>'s distributions do not promise.
class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  uint64_t below(uint64_t limit) { return engine_() % limit; }
  uint64_t between(uint64_t least, uint64_t most) { return least + below(most - least + 1); }

  // Each doubling from `least` up to `limit`, both powers of two, is as likely as the others.
  uint64_t size(uint64_t least, uint64_t limit) {
    const uint64_t floor = least << below(std::bit_width(limit / least) - 1);
    return floor + below(floor);
  }

  template <typename Item>
  Item take(std::vector<Item>& items) {
    std::swap(items[below(items.size())], items.back());
    Item item = std::move(items.back());
    items.pop_back();
    return item;
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace vram::bench
