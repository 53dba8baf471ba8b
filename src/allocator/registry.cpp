#include "allocator/registry.h"

#include <pthread.h>

#include <cstdlib>
#include <memory>

#include "allocator/callbacks.h"
#include "allocator/trim.h"
#include "base/error.h"
#include "base/gate.h"
#include "base/log.h"
#include "base/settings.h"

namespace vram {

constinit std::array<std::atomic<Device*>, kMostDevices> devices{};
constinit std::atomic<Cache*> first_cache{nullptr};

namespace {

// Taken before a device's mutex. Also keeps a cache from opening while the options change.
constinit std::mutex registry_mutex;
constinit std::atomic<bool> is_started{false};
constinit int device_count = 0;

// A child forked before CUDA started may go on to use it, so it needs these two mutexes unlocked.
// Any other child is turned away at the gate, before any lock.
[[gnu::constructor]] void watch_for_forks() {
  static constinit thread_local bool holds_locks = false;
  const auto before = [] {
    holds_locks = !is_started;
    if (!holds_locks) return;
    registry_mutex.lock();
    options_mutex().lock();
  };
  static constexpr auto kAfter = [] {
    if (!holds_locks) return;
    options_mutex().unlock();
    registry_mutex.unlock();
  };
  pthread_atfork(before, kAfter, [] {
    kAfter();
    if (is_started) gate::raise(gate::kForked);
  });
}

void open_cache(Cache& cache, const std::shared_ptr<Context>& context) {
  const WorkScope scope(context->handle());
  auto whole_context = std::make_shared<Stream>();
  whole_context->cache = &cache;
  whole_context->context = context;
  whole_context->is_whole_context = true;
  BackendChoice choice =
      choose_backend({cache.heap, cache.lock, cache.device.budget, *context}, *current_options());
  log(LogLevel::kInfo, "device {}: backend {}, because {}", context->device(),
      backend_name(choice.backend->kind()), choice.reason);

  const SpinGuard guard(cache.lock);
  cache.streams.add(whole_context, cache.heap);
  cache.whole_context = std::move(whole_context);
  cache.backend = std::move(choice.backend);
  cache.backend_reason = std::move(choice.reason);
  cache.context = context;
}

void close_cache(Cache& cache) {
  log(LogLevel::kInfo, "device {}: its context was reset or destroyed", cache.device.ordinal);
  {
    const SpinGuard guard(cache.lock);
    for (const Notes& notes : cache.notes.all()) {
      if (notes.loan) notes.loan->withdraw();
    }
  }
  for (const Hold& hold : cache.holds) announce_release(cache, hold);
  cache.backend->abandon();
  cache.device.budget.refund(cache.heap.usage().reserved.current + cache.backend->stranded_bytes());

  // These may own events of other contexts, so they are destroyed after the lock is let go.
  const std::lock_guard capture_guard(cache.captures.mutex);
  StreamTable streams;
  std::vector<std::shared_ptr<Capture>> captures;
  std::shared_ptr<Context> context;
  const SpinGuard guard(cache.lock);
  std::swap(streams, cache.streams);
  std::swap(captures, cache.captures.all);
  std::swap(context, cache.context);
  for (const auto& stream : streams.all()) {
    stream->is_gone = true;
    stream->update_warmth();
  }
  for (const auto& pool : cache.captures.pools) pool->is_dissolved = true;
  cache.captures.pools.clear();
  cache.captures.announcements.clear();
  cache.captures.open_count = 0;
  cache.holds.clear();
  cache.peers.clear();
  cache.notes = {};
  cache.counters = {};
  cache.has_unordered_frees = false;
  cache.whole_context = nullptr;
  cache.backend = nullptr;
  std::destroy_at(&cache.heap);
  std::construct_at(&cache.heap);
}

Cache& vacant_cache(Device& device) {
  std::atomic<Cache*>* link = &first_cache;
  for (Cache* cache = *link; cache != nullptr; link = &cache->next, cache = *link) {
    if (&cache->device == &device && cache->context == nullptr) return *cache;
  }
  *link = new Cache(device);
  return *link->load();
}

}  // namespace

std::shared_mutex& uses_mutex() {
  static auto& mutex = *new std::shared_mutex;
  return mutex;
}

Cache* find_cache(const Context& context) {
  for (Cache* cache = first_cache; cache != nullptr; cache = cache->next) {
    if (cache->device.ordinal != context.device()) continue;
    const SpinGuard guard(cache->lock);
    if (cache->context.get() == &context) return cache;
  }
  return nullptr;
}

void start_driver() {
  require_usable_process();
  if (is_started) return;
  const std::lock_guard guard(registry_mutex);
  if (is_started) return;
  current_options();
  load_driver();
  cu.device_get_count(&device_count);
  // Registered after the driver's own handlers, so it runs before them.
  if (std::atexit([] { gate::raise(gate::kExiting); }) != 0) throw std::bad_alloc();
  is_started = true;
}

Device& device_at(int ordinal) {
  start_driver();
  if (Device* device = used_device(ordinal)) return *device;
  if (ordinal < 0 || ordinal >= std::min(device_count, kMostDevices)) {
    fail(VRAM_ERROR_NO_DEVICE,
         "there is no device {}: the driver sees {} device{}, numbered from 0", ordinal,
         device_count, device_count == 1 ? "" : "s");
  }
  size_t total = 0;
  cu.device_total_mem(&total, ordinal);
  auto device = std::make_unique<Device>(ordinal, total);
  Device* first = nullptr;
  return devices[ordinal].compare_exchange_strong(first, device.get()) ? *device.release() : *first;
}

Cache& cache_for(const std::shared_ptr<Context>& context) {
  Device& device = device_at(context->device());
  Cache* cache = find_cache(*context);
  if (cache == nullptr) {
    const std::lock_guard registry_guard(registry_mutex);
    const std::lock_guard device_guard(device.mutex);
    const WorkScope scope(context->handle());
    for_each_open_cache(device, [](Cache&) {});
    cache = find_cache(*context);
    if (cache == nullptr) {
      cache = &vacant_cache(device);
      open_cache(*cache, context);
    }
  }
  device.recent = cache;
  return *cache;
}

void for_each_open_cache(Device& device, absl::FunctionRef<void(Cache&)> visit) {
  for (Cache* cache = first_cache; cache != nullptr; cache = cache->next) {
    if (&cache->device != &device || cache->context == nullptr) continue;
    if (cache->context->is_alive()) {
      visit(*cache);
    } else {
      close_cache(*cache);
    }
  }
}

void for_each_device(int ordinal, absl::FunctionRef<void(Device&)> visit) {
  if (ordinal != VRAM_ALL_DEVICES) return visit(device_at(ordinal));
  require_usable_process();
  for (Device* device : devices) {
    if (device != nullptr) visit(*device);
  }
}

void configure(std::string_view settings) {
  std::unique_lock registry_guard(registry_mutex);
  const std::shared_ptr<const Options> before = current_options();
  const Options after = with_settings(*before, settings);
  if (const char* name = changed_fixed_option(*before, after)) {
    for_each_device(VRAM_ALL_DEVICES, [&](Device& device) {
      const std::lock_guard device_guard(device.mutex);
      for_each_open_cache(device, [&](Cache&) {
        fail(
            VRAM_ERROR_INVALID_OPTION,
            "option {} cannot change while device {} is in use: set it before the first allocation",
            name, device.ordinal);
      });
    });
  }
  set_options(after);
  registry_guard.unlock();
  if (after.limit == before->limit && after.headroom == before->headroom) return;
  try {
    for_each_device(VRAM_ALL_DEVICES, [&](Device& device) { trim_to_limit(device, after); });
  } catch (const Error& error) {
    // The options stand, and the next miss trims again.
    log(LogLevel::kWarn, "cannot trim to the new limit: {}", error.what());
  }
}

}  // namespace vram
