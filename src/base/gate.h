// Every process-wide reason to leave the warm path, in one word, so that a warm call tests them all
// with one load.
#pragma once

#include <atomic>
#include <cstdint>

namespace vram::gate {

inline constexpr uint32_t kInspecting = 1;  // a debug option is on, or the cache is off
inline constexpr uint32_t kDeviceLost = 2;
inline constexpr uint32_t kForked = 4;
inline constexpr uint32_t kExiting = 8;
inline constexpr uint32_t kTagged = 16;    // a tag has been pushed
inline constexpr uint32_t kRecorded = 32;  // the history or a recording is on
inline constexpr uint32_t kWatched = 64;   // blocks that we did not serve are being counted
// Such calls may still be served warm, but must then be reported.
inline constexpr uint32_t kObserved = kTagged | kRecorded | kWatched;

inline constinit std::atomic<uint32_t> reasons{0};

inline bool is_open(uint32_t ignored = 0) {
  return (reasons.load(std::memory_order_relaxed) & ~ignored) == 0;
}
inline bool has(uint32_t reason) { return (reasons.load(std::memory_order_acquire) & reason) != 0; }
inline void raise(uint32_t reason) { reasons.fetch_or(reason); }
inline void lower(uint32_t reason) { reasons.fetch_and(~reason); }
inline void set(uint32_t reason, bool is_raised) { is_raised ? raise(reason) : lower(reason); }

}  // namespace vram::gate
