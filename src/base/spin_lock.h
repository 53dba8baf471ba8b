#pragma once

#include <atomic>
#include <mutex>

namespace vram {

// Guards sections of tens of nanoseconds that never call the driver. Unlocking is a plain store,
// where a mutex needs a second atomic exchange.
class SpinLock {
 public:
  void lock() {
    if (locked_.exchange(true, std::memory_order_acquire)) [[unlikely]] {
      lock_contended();
    }
  }
  void unlock() { locked_.store(false, std::memory_order_release); }

 private:
  void lock_contended();

  std::atomic<bool> locked_{false};
};

using SpinGuard = std::lock_guard<SpinLock>;

}  // namespace vram
