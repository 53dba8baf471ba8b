#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <string>
#include <utility>

#include "sim/nvml/library.h"

namespace vramsim::nvml {
namespace {

// Takes an id to one that no process here has.
constexpr unsigned kForeignIdShift = 10'000'000;

enum class Client { kCompute, kGraphics };

template <typename Process>
Status list_processes(Handle handle, Client kind, unsigned* count, Process* out) {
  Inventory device;
  NVML_TRY(look(handle, device));
  if (count == nullptr || (out == nullptr && *count != 0)) return kInvalidArgument;
  const ProcessList list = device.process_list;
  const unsigned room = std::exchange(*count, 0);
  for (unsigned i = 0; i < device.holder_count && list != ProcessList::kEmpty; ++i) {
    const auto [process, bytes] = device.holders[i];
    if ((process == Inventory::kDisplay) != (kind == Client::kGraphics)) continue;
    if (*count < room) {
      out[*count] = {list == ProcessList::kForeignIds ? process + kForeignIdShift : process,
                     list == ProcessList::kNoBytes ? kUnknownBytes : bytes};
    }
    ++*count;
  }
  return *count > room ? kInsufficientSize : kSuccess;
}

// The first word of its command line, or "".
std::string name_of(unsigned process) {
  if (process == Inventory::kDisplay) return "simulated-display";
  if (process == Inventory::kOutsider) return "simulated-neighbour";
  char text[4096] = {};
  std::snprintf(text, sizeof text, "/proc/%u/cmdline", process);
  const int file = open(text, O_RDONLY | O_CLOEXEC);
  if (file < 0) return "";
  const ssize_t size = read(file, text, sizeof text - 1);
  close(file);
  text[size > 0 ? size : 0] = '\0';
  return text;
}

}  // namespace

// A name that is too long is cut short, and that is no error.
Status nvmlSystemGetProcessName(unsigned process, char* out, unsigned length) {
  Inventory machine;
  NVML_TRY(look(machine));
  if (out == nullptr || length == 0) return kInvalidArgument;
  const std::string name = name_of(process);
  return name.empty() ? kNotFound : give_text(out, length, name.substr(0, length - 1));
}

Status nvmlDeviceGetComputeRunningProcesses(Handle device, unsigned* count, ProcessV1* out) {
  return list_processes(device, Client::kCompute, count, out);
}

Status nvmlDeviceGetComputeRunningProcesses_v2(Handle device, unsigned* count, ProcessV2* out) {
  return list_processes(device, Client::kCompute, count, out);
}

Status nvmlDeviceGetComputeRunningProcesses_v3(Handle device, unsigned* count, ProcessV2* out) {
  return list_processes(device, Client::kCompute, count, out);
}

Status nvmlDeviceGetGraphicsRunningProcesses(Handle device, unsigned* count, ProcessV1* out) {
  return list_processes(device, Client::kGraphics, count, out);
}

Status nvmlDeviceGetGraphicsRunningProcesses_v2(Handle device, unsigned* count, ProcessV2* out) {
  return list_processes(device, Client::kGraphics, count, out);
}

Status nvmlDeviceGetGraphicsRunningProcesses_v3(Handle device, unsigned* count, ProcessV2* out) {
  return list_processes(device, Client::kGraphics, count, out);
}

}  // namespace vramsim::nvml
