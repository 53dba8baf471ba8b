// How the layers above hear of the allocator. Each sets its own members as the library loads.
#pragma once

#include <cstdint>

namespace vram {

struct Cache;
struct Device;

struct Options;

struct Listeners {
  // Before options take effect, and before the driver starts. What it throws fails the call.
  void (*prepare_for)(const Options& options) = [](const Options&) {};
  // Once they have, with the registry's mutex held. It does not throw.
  void (*follow)(const Options& options) = [](const Options&) {};
  // Before a cache opens, with the registry's and the device's mutexes held and its context
  // current. What it throws fails the call.
  void (*on_device_used)(Device& device) = nullptr;
  // Its context has died, and its live blocks are about to be forgotten. The device's mutex is
  // held.
  void (*on_cache_closing)(Cache& cache) = nullptr;
  // After vram_configure, with no lock held.
  void (*on_limits_changed)() = nullptr;
  // A request of `bytes` found no memory. Returns whether to try again. No lock is held, and the
  // request's context is current. `round` counts from 1.
  bool (*ask_other_processes)(Device& device, uint64_t bytes, int round) = nullptr;
  // The device has no memory for a context. Returns whether to try again. No lock is held.
  bool (*ask_for_a_context)(const Device& device) = nullptr;
};

inline constinit Listeners listeners;

}  // namespace vram
