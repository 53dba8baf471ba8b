#include "competitor.h"

#include <vramalloc/vramalloc.h>
#include <vramsim.h>

#include <random>

#include "blocks.h"

namespace tenant {

Competitor::~Competitor() {
  is_over_ = true;
  thread_.join();
}

void Competitor::run() {
  // The most that rounding adds to what a request takes.
  constexpr uint64_t kRounding = 2 * kMiB;
  enter_context();
  Blocks blocks(true);
  std::mt19937_64 random(terms_.seed);
  const auto free_down_to = [&](size_t count) {
    while (blocks.count() > count) blocks.free(blocks.number_at(random() % blocks.count()));
  };
  while (!is_over_) {
    // A peak, which now and then aims above the limit, and then a rest with the cache full.
    const uint64_t peak = random() % (terms_.limit + terms_.limit / 8);
    while (blocks.live_bytes() < peak) {
      const uint64_t bytes = 4096 + random() % (terms_.limit / 3) / 8 * 8;
      if (blocks.allocate(bytes, random() % 16 == 0 ? VRAM_ALLOC_STABLE : 0) != 0) {
        ++served_;
        continue;
      }
      ++refused_;
      require(reserved_bytes() + bytes + kRounding > terms_.assured,
              std::string("refused within its guarantee: ") + vram_last_error());
      break;
    }
    free_down_to(random() % 2);
    if (random() % 4 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    MUST(cuStreamSynchronize(blocks.stream()));
    if (terms_.assured != 0 && random() % 2 == 0) MUST(vram_trim(0, 0));
    blocks.check();
    vramsim_counts counts{};
    vramsim_get_counts(&counts, 0);
    require(counts.peak_physical_bytes <= terms_.limit, "it has exceeded its limit");
    std::this_thread::sleep_for(std::chrono::milliseconds(random() % 40));
  }
  free_down_to(0);
  MUST(cuStreamSynchronize(blocks.stream()));
}

}  // namespace tenant
