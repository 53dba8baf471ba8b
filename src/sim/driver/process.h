#pragma once

// What every driver call passes through: counts, hooks, faults, and the states of a process in
// which CUDA refuses to work.

#include <absl/functional/function_ref.h>

#include <array>
#include <atomic>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "sim/driver/functions.h"
#include "sim/driver/world.h"

// Returns a failure from the enclosing function.
#define SIM_TRY(expression)                                                             \
  do {                                                                                  \
    if (const CUresult failure = (expression); failure != CUDA_SUCCESS) return failure; \
  } while (false)

namespace vramsim {

// Written by one thread and read by any.
class Tally {
 public:
  uint64_t get() const { return value_.load(std::memory_order_relaxed); }
  void add(uint64_t amount) { value_.store(get() + amount, std::memory_order_relaxed); }
  void clear() { value_.store(0, std::memory_order_relaxed); }

 private:
  std::atomic<uint64_t> value_{0};
};

struct Tallies {
  static constexpr size_t kAll = kFunctionCount;
  static constexpr size_t kMemoryCalls = kFunctionCount + 1;
  static constexpr size_t kInsideNs = kFunctionCount + 2;
  std::array<Tally, kFunctionCount + 3> of;  // each function, then those three
};

struct Thread {
  struct DefaultStream {
    uint64_t context_id;
    uint64_t id;
    Stream* stream;
  };

  // A loop that does anything but ask is not waiting.
  void stop_polling() {
    if (!failed_queries.empty()) failed_queries = {};
  }

  uint64_t id = 0;
  Tallies tallies;
  const char* function = "";  // the call in progress
  std::vector<Context*> contexts;
  std::vector<DefaultStream> default_streams;
  CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  std::unordered_map<uint64_t, uint32_t> failed_queries;  // by the number of the awaited work
  int exit_rounds = 0;
};

struct Fault {
  size_t function = kFunctionCount;  // any
  uint64_t skip = 0;
  uint64_t count = 0;
  CUresult result = CUDA_SUCCESS;
};

// Outlives vramsim_reset, and is never destroyed.
struct Process {
  // Brings `ordinary` up to date.
  void refresh();

  std::mutex mutex;
  std::atomic<World*> world{nullptr};
  std::atomic<bool> ordinary{false};  // calls need no more than counting and timing
  std::atomic<bool> timing{false};
  std::atomic<uint64_t> last_id{0};
  std::vector<Thread*> threads;
  Tallies ended_threads;
  std::vector<World*> abandoned;  // still in use when they were replaced

  std::string settings_error;
  bool init_called = false;
  bool initialised = false;
  bool forked = false;
  bool torn_down = false;
  CUresult sticky = CUDA_SUCCESS;
  Fault fault;
  const char* failed_function = nullptr;
  vramsim_hook hook = nullptr;
  void* hook_user = nullptr;
};

inline Process& process() {
  static auto* const instance = new Process;
  return *instance;
}

inline thread_local Thread* current_thread = nullptr;
Thread& start_thread();
inline Thread& this_thread() { return current_thread ? *current_thread : start_thread(); }

// The first call reads VRAMALLOC_SIM, and needs the lock.
World& start_world();
inline World& world() {
  World* const started = process().world.load(std::memory_order_acquire);
  return started ? *started : start_world();
}
void replace_world(const char* settings);

// Never repeats, across all kinds of object.
inline uint64_t new_id() { return ++process().last_id; }
uint64_t now_ns();

// Counts a call and decides whether it goes ahead. It holds no lock.
class Call {
 public:
  explicit Call(Function function) : function_(function), thread_(this_thread()) {
    thread_.function = function.name();
    thread_.tallies.of[function.index].add(1);
    thread_.tallies.of[Tallies::kAll].add(1);
    if (function.is(kMemory)) thread_.tallies.of[Tallies::kMemoryCalls].add(1);
    const Process& p = process();
    if (p.timing.load(std::memory_order_relaxed)) started_ns_ = now_ns();
    if (!p.ordinary.load(std::memory_order_acquire) || in_callback) admit();
  }
  ~Call() {
    if (started_ns_ != 0) thread_.tallies.of[Tallies::kInsideNs].add(now_ns() - started_ns_);
  }
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  // What the call returns without doing anything. A fault can make that CUDA_SUCCESS.
  std::optional<CUresult> refusal() const { return refusal_; }
  Thread& thread() const { return thread_; }
  // Takes the lock, checks what the function's traits ask for, and runs `body`.
  CUresult locked(absl::FunctionRef<CUresult(World&)> body) const;

 private:
  void admit();

  Function function_;
  Thread& thread_;
  std::optional<CUresult> refusal_;
  uint64_t started_ns_ = 0;
};

CUresult call(Function function, absl::FunctionRef<CUresult(World&)> body);

// Likewise, if there is such a device.
CUresult device_call(Function function, CUdevice device, absl::FunctionRef<CUresult(World&)> body);

// Stores a call's result where the caller asked.
template <typename Out, typename Value>
CUresult give(Out* out, Value value) {
  if (out == nullptr) return CUDA_ERROR_INVALID_VALUE;
  *out = static_cast<Out>(value);
  return CUDA_SUCCESS;
}

// Reports a call that breaks CUDA's rules, in case the client ignores the error.
CUresult misuse(World& w, const char* why, CUresult result = CUDA_ERROR_INVALID_VALUE);
CUresult dead_handle(World& w, const char* what, const void* handle,
                     CUresult result = CUDA_ERROR_INVALID_HANDLE);

}  // namespace vramsim
