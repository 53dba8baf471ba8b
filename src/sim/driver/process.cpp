#include "sim/driver/process.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <new>
#include <system_error>

#include "sim/driver/execution.h"
#include "sim/driver/memory.h"

namespace vramsim {
namespace {

void end_thread(void* pointer);

pthread_key_t thread_key() {
  static const pthread_key_t key = [] {
    pthread_key_t created{};
    pthread_key_create(&created, end_thread);
    return created;
  }();
  return key;
}

void end_thread(void* pointer) {
  auto* const thread = static_cast<Thread*>(pointer);
  // Let the client's own thread-exit handlers go first: they may still use the thread's context.
  if (thread->exit_rounds++ == 0) {
    pthread_setspecific(thread_key(), thread);
    return;
  }
  Process& p = process();
  const std::lock_guard lock(p.mutex);
  thread->function = "the end of a thread";
  for (const Thread::DefaultStream& own : thread->default_streams) {
    if (!p.forked && own.stream->id == own.id) destroy_stream(world(), *own.stream);
  }
  for (size_t i = 0; i < thread->tallies.of.size(); ++i) {
    p.ended_threads.of[i].add(thread->tallies.of[i].get());
  }
  std::erase(p.threads, thread);
  current_thread = nullptr;
  delete thread;
}

// Another thread may have held the lock. Taking it before the fork instead could deadlock with a
// client's handler that waits for a thread inside a driver call.
void after_fork_in_child() {
  Process& p = process();
  new (&p.mutex) std::mutex;
  p.forked = true;
  p.refresh();
}

void tear_down() {
  Process& p = process();
  const std::lock_guard lock(p.mutex);
  p.torn_down = true;
  p.refresh();
}

bool is_sticky(CUresult result) {
  constexpr int kSticky[] = {226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911};
  return std::find(std::begin(kSticky), std::end(kSticky), result) != std::end(kSticky);
}

std::optional<CUresult> strike(Process& p, Function function) {
  Fault& fault = p.fault;
  const bool matches = fault.function == function.index ||
                       (fault.function == kFunctionCount && !function.is(kNeverFails));
  if (fault.count == 0 || !matches) return std::nullopt;
  if (fault.skip > 0) {
    --fault.skip;
    return std::nullopt;
  }
  --fault.count;
  p.failed_function = function.name();
  if (is_sticky(fault.result)) p.sticky = fault.result;
  p.refresh();
  return fault.result;
}

std::optional<CUresult> refusal_of(Process& p, Function function) {
  World& w = world();
  if (function.is(kNeverFails)) return strike(p, function);
  if (p.forked) return CUDA_ERROR_NOT_INITIALIZED;
  if (p.torn_down) {
    if (!w.settings.strict_exit) return CUDA_ERROR_DEINITIALIZED;
    std::fprintf(stderr, "simulated GPU: %s was called after the driver's teardown at exit\n",
                 function.name());
    _exit(VRAMSIM_EXIT_LATE_CALL);
  }
  if (!p.initialised && !function.is(kAnyTime)) return CUDA_ERROR_NOT_INITIALIZED;
  if (in_callback) return misuse(w, "called from a callback", CUDA_ERROR_NOT_PERMITTED);
  SIM_TRY(p.sticky);
  return strike(p, function);
}

}  // namespace

World::World(std::mutex& mutex, const Settings& chosen)
    : settings(chosen),
      timeline(mutex, chosen.lag, chosen.seed),
      judge(timeline, findings),
      pages(chosen.bytes) {
  for (const uint64_t capacity : settings.capacities) {
    Context& primary = contexts.add();
    primary.device = static_cast<CUdevice>(devices.size());
    primary.primary = true;
    Pool* const pool = &create_pool(*this, primary.device);
    devices.push_back({.capacity = capacity - settings.reserve,
                       .primary = &primary,
                       .default_pool = pool,
                       .current_pool = pool});
  }
}

World::~World() {
  for (const auto& [handle, physical] : physicals) {
    if (physical.imported_file >= 0) close(physical.imported_file);
  }
}

void Process::refresh() {
  ordinary = initialised && !forked && !torn_down && sticky == CUDA_SUCCESS && fault.count == 0 &&
             hook == nullptr;
}

Thread& start_thread() {
  auto* const thread = new Thread;
  thread->id = new_id();
  pthread_setspecific(thread_key(), thread);
  const std::lock_guard lock(process().mutex);
  process().threads.push_back(thread);
  return *(current_thread = thread);
}

World& start_world() {
  Process& p = process();
  replace_world(std::getenv("VRAMALLOC_SIM"));
  if (!p.settings_error.empty()) {
    std::fprintf(stderr, "VRAMALLOC_SIM: %s\n", p.settings_error.c_str());
  }
  return *p.world;
}

void replace_world(const char* settings) {
  Process& p = process();
  if (World* const old = p.world) {
    old->card.leave();
    if (p.forked || old->timeline.has_threads() || old->destructors.thread_alive) {
      p.abandoned.push_back(old);
    } else {
      delete old;
    }
  }
  Settings chosen;
  p.settings_error = parse_settings(settings == nullptr ? "" : settings, chosen);
  auto fresh = std::make_unique<World>(p.mutex, chosen);
  if (!chosen.card.empty()) p.settings_error = fresh->card.join(chosen);
  p.world = fresh.release();
  p.initialised = p.init_called && p.settings_error.empty() && !chosen.capacities.empty();
  p.forked = false;
  p.refresh();
}

uint64_t now_ns() {
  return static_cast<uint64_t>(
      std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count());
}

void Call::admit() {
  Process& p = process();
  std::unique_lock lock(p.mutex);
  if (const vramsim_hook hook = p.hook) {
    void* const user = p.hook_user;
    lock.unlock();
    hook(user, function_.name());
    lock.lock();
    thread_.function = function_.name();
  }
  refusal_ = refusal_of(p, function_);
}

CUresult Call::locked(absl::FunctionRef<CUresult(World&)> body) const {
  if (refusal_) return *refusal_;
  const std::lock_guard lock(process().mutex);
  World& w = world();
  if ((function_.is(kVmm) && !w.settings.vmm) || (function_.is(kPools) && !w.settings.pools)) {
    return CUDA_ERROR_NOT_SUPPORTED;
  }
  try {
    Context* context = nullptr;
    if (function_.is(kNeedsContext)) SIM_TRY(find_context(w, nullptr, context));
    if (function_.is(kUnsafe)) SIM_TRY(refuse_if_unsafe(w, thread_));
    if (function_.is(kMemory)) thread_.stop_polling();
    return body(w);
  } catch (const std::bad_alloc&) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  } catch (const std::system_error&) {
    return CUDA_ERROR_OPERATING_SYSTEM;
  }
}

CUresult call(Function function, absl::FunctionRef<CUresult(World&)> body) {
  return Call(function).locked(body);
}

CUresult device_call(Function function, CUdevice device, absl::FunctionRef<CUresult(World&)> body) {
  return call(function,
              [&](World& w) { return w.has_device(device) ? body(w) : CUDA_ERROR_INVALID_DEVICE; });
}

CUresult misuse(World& w, const char* why, CUresult result) {
  w.findings.add("misuse", "%s: %s", this_thread().function, why);
  return result;
}

CUresult dead_handle(World& w, const char* what, const void* handle, CUresult result) {
  w.findings.add("handle", "%s was given %p, which is not a live %s", this_thread().function,
                 handle, what);
  return result;
}

}  // namespace vramsim

using namespace vramsim;

CUresult cuInit(unsigned flags) {
  static std::once_flag handlers;
  std::call_once(handlers, [] {
    pthread_atfork(nullptr, nullptr, after_fork_in_child);
    std::atexit(tear_down);
  });
  return call("cuInit", [&](World& w) {
    Process& p = process();
    if (w.card.is_inherited()) p.settings_error = w.card.join(w.settings);
    if (flags != 0 || !p.settings_error.empty()) return CUDA_ERROR_INVALID_VALUE;
    if (w.devices.empty()) return CUDA_ERROR_NO_DEVICE;
    p.init_called = p.initialised = true;
    p.refresh();
    return CUDA_SUCCESS;
  });
}

CUresult cuDriverGetVersion(int* out) {
  return call("cuDriverGetVersion", [&](World& w) { return give(out, w.settings.driver_version); });
}
