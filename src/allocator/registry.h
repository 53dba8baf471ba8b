// The process's devices and caches.
#pragma once

#include <absl/functional/function_ref.h>

#include <array>
#include <atomic>

#include "allocator/cache.h"

namespace vram {

inline constexpr int kMostDevices = 256;

// Null until the device is first used.
extern constinit std::array<std::atomic<Device*>, kMostDevices> devices;
extern constinit std::atomic<Cache*> first_cache;

inline Device* used_device(int ordinal) {
  return ordinal >= 0 && ordinal < kMostDevices ? devices[ordinal].load(std::memory_order_acquire)
                                                : nullptr;
}

// Reads the options and starts the driver, once. Creates no context.
void start_driver();

// Throws if there is no such device. Creates no context.
Device& device_at(int ordinal);

// Keeps streams from being unregistered or announced while a free goes through its recorded uses.
std::shared_mutex& uses_mutex();

// The context's main cache, or null if it has none.
Cache* find_cache(const Context& context);

// Opens the context's main cache on first use.
Cache& cache_for(const std::shared_ptr<Context>& context);

// The cache beside `main` that serves `purpose` and is not paused, opened if need be. For kApart
// with no tag that is `main` itself, unless it is paused.
Cache& cache_beside(Cache& main, Purpose purpose);

// The cache for this thread's ordinary requests, as its tags have it.
inline Cache& tagged_cache(Cache& main) {
  return cache_beside(main, {Purpose::Kind::kApart, current_pausable_tag()});
}

// `main` and its side caches.
std::vector<Cache*> caches_with(Cache& main);

// Visits the caches of a device whose contexts are alive, and closes the others. The device's mutex
// must be held.
void for_each_open_cache(Device& device, absl::FunctionRef<void(Cache&)> visit);

// Visits one device, or each used one for VRAM_ALL_DEVICES.
void for_each_device(int ordinal, absl::FunctionRef<void(Device&)> visit);

// Applies settings to the options in force, and trims the devices that are then over their limit.
void configure(std::string_view settings);

void set_device_limit(Device& device, uint64_t bytes);

}  // namespace vram
