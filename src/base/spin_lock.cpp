#include "base/spin_lock.h"

#include <chrono>
#include <thread>

namespace vram {
namespace {

void pause_cpu() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

}  // namespace

// Backing off lets the holder run several calls with the heap in its own cache, which is quicker
// for everyone than passing the cache lines to and fro. Sleeping lets a holder of lower priority
// run.
void SpinLock::lock_contended() {
  constexpr int kSpinRounds = 5;
  constexpr int kYieldRounds = 50;
  constexpr int kFirstPauses = 32;
  for (int round = 0;; round += round < kYieldRounds ? 1 : 0) {
    if (round < kSpinRounds) {
      for (int i = 0; i < kFirstPauses << round; ++i) pause_cpu();
    } else if (round < kYieldRounds) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::chrono::microseconds(20));
    }
    if (!locked_.load(std::memory_order_relaxed) &&
        !locked_.exchange(true, std::memory_order_acquire)) {
      return;
    }
  }
}

}  // namespace vram
