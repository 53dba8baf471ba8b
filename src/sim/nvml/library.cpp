#include "sim/nvml/library.h"

#include <dlfcn.h>

#include <atomic>

namespace vramsim::nvml {
namespace {

constexpr uintptr_t kFirstHandle = 0x6e766d6c00;

std::atomic<int> users{0};

// Leaves `out` unavailable if libcuda.so.1 is not the simulator.
void ask_driver(int ordinal, Inventory& out) {
  static const auto take = [] {
    void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
    void* const found = driver == nullptr ? nullptr : dlsym(driver, "vramsimp_take_inventory");
    return reinterpret_cast<decltype(&vramsimp_take_inventory)>(found);
  }();
  if (take != nullptr) take(ordinal, &out);
}

Status look_at(int ordinal, Inventory& out) {
  if (users == 0) return kUninitialized;
  ask_driver(ordinal, out);
  return out.available ? kSuccess : kDriverNotLoaded;
}

}  // namespace

Status look(Inventory& out) { return look_at(-1, out); }

Status look(Handle device, Inventory& out) {
  const int ordinal = ordinal_of(device);
  NVML_TRY(look_at(ordinal, out));
  return ordinal >= 0 && ordinal < out.devices ? kSuccess : kInvalidArgument;
}

Handle handle_of(int ordinal) {
  return reinterpret_cast<Handle>(kFirstHandle + ordinal);  // NOLINT(performance-no-int-to-ptr)
}

int ordinal_of(Handle device) {
  const uintptr_t ordinal = reinterpret_cast<uintptr_t>(device) - kFirstHandle;
  return ordinal <= UINT8_MAX ? static_cast<int>(ordinal) : -1;
}

Status give_text(char* out, unsigned length, std::string_view text) {
  if (out == nullptr) return kInvalidArgument;
  if (text.size() >= length) return kInsufficientSize;
  out[text.copy(out, text.size())] = '\0';
  return kSuccess;
}

Status nvmlInitWithFlags(unsigned /*flags*/) {
  Inventory machine;
  ask_driver(-1, machine);
  if (!machine.available) return kDriverNotLoaded;
  ++users;
  return kSuccess;
}

Status nvmlInit() { return nvmlInitWithFlags(0); }
Status nvmlInit_v2() { return nvmlInitWithFlags(0); }

Status nvmlShutdown() {
  int count = users;
  while (count > 0 && !users.compare_exchange_weak(count, count - 1)) {
  }
  return count > 0 ? kSuccess : kUninitialized;
}

const char* nvmlErrorString(Status status) {
  switch (status) {
    case kSuccess:
      return "no error";
    case kUninitialized:
      return "NVML is not initialised";
    case kInvalidArgument:
      return "invalid argument";
    case kNotSupported:
      return "not supported";
    case kNoPermission:
      return "not permitted";
    case kNotFound:
      return "not found";
    case kInsufficientSize:
      return "the buffer is too small";
    case kDriverNotLoaded:
      return "the driver is not loaded";
    case kVersionMismatch:
      return "the structure has the wrong version";
  }
  return "unknown error";
}

Status nvmlSystemGetDriverVersion(char* out, unsigned length) {
  Inventory machine;
  NVML_TRY(look(machine));
  return give_text(out, length, "0.0.0");
}

// This one needs no nvmlInit.
Status nvmlSystemGetCudaDriverVersion_v2(int* out) {
  Inventory machine;
  ask_driver(-1, machine);
  return machine.available ? give(out, machine.driver_version) : kDriverNotLoaded;
}

Status nvmlSystemGetCudaDriverVersion(int* out) { return nvmlSystemGetCudaDriverVersion_v2(out); }

}  // namespace vramsim::nvml
