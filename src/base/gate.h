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

inline constinit std::atomic<uint32_t> reasons{0};

inline bool is_open() { return reasons.load(std::memory_order_relaxed) == 0; }
inline bool has(uint32_t reason) { return (reasons.load(std::memory_order_acquire) & reason) != 0; }
inline void raise(uint32_t reason) { reasons.fetch_or(reason); }
inline void lower(uint32_t reason) { reasons.fetch_and(~reason); }

}  // namespace vram::gate
