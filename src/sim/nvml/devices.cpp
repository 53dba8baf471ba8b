#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string>

#include "sim/nvml/library.h"

namespace vramsim::nvml {
namespace {

// NVML does not promise CUDA's order, so it has the opposite. This converts either way.
int reversed(const Inventory& machine, int position) { return machine.devices - 1 - position; }

std::string uuid_text(const Inventory& device) {
  std::string text = "GPU";
  for (size_t i = 0; i < sizeof device.uuid; ++i) {
    if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10) text += '-';
    text += "0123456789abcdef"[device.uuid[i] / 16];
    text += "0123456789abcdef"[device.uuid[i] % 16];
  }
  return text;
}

// "domain:bus:device.function", in hexadecimal of any width.
bool has_bus_id(const Inventory& device, const char* text) {
  const std::pair<int, char> fields[] = {{0, ':'}, {device.pci_bus, ':'}, {0, '.'}, {0, '\0'}};
  for (const auto& [value, separator] : fields) {
    char* end = nullptr;
    if (std::strtol(text, &end, 16) != value || end == text || *end != separator) return false;
    text = end + 1;
  }
  return true;
}

template <typename Test>
Status find_device(const char* name, Handle* out, Test test) {
  Inventory device;
  NVML_TRY(look(device));
  if (name == nullptr || out == nullptr) return kInvalidArgument;
  for (int ordinal = 0; ordinal < device.devices; ++ordinal) {
    NVML_TRY(look(handle_of(ordinal), device));
    if (test(device)) return give(out, handle_of(ordinal));
  }
  return kNotFound;
}

Status read_memory(Handle handle, MemoryV2& out) {
  Inventory device;
  NVML_TRY(look(handle, device));
  Bytes used = 0;
  for (unsigned i = 0; i < device.holder_count; ++i) used += device.holders[i].bytes;
  const Bytes usable = device.total_bytes - device.reserved_bytes;
  used = std::min(used, usable);
  out = {kMemoryV2, device.total_bytes, device.reserved_bytes, usable - used, used};
  return kSuccess;
}

Status lacks_feature(Handle handle) {
  Inventory device;
  NVML_TRY(look(handle, device));
  return kNotSupported;
}

}  // namespace

Status nvmlDeviceGetCount_v2(unsigned* out) {
  Inventory machine;
  NVML_TRY(look(machine));
  return give(out, machine.devices);
}

Status nvmlDeviceGetHandleByIndex_v2(unsigned index, Handle* out) {
  Inventory machine;
  NVML_TRY(look(machine));
  if (index >= static_cast<unsigned>(machine.devices)) return kInvalidArgument;
  return give(out, handle_of(reversed(machine, static_cast<int>(index))));
}

Status nvmlDeviceGetHandleByUUID(const char* uuid, Handle* out) {
  return find_device(uuid, out, [&](const Inventory& device) { return uuid_text(device) == uuid; });
}

Status nvmlDeviceGetHandleByPciBusId_v2(const char* bus_id, Handle* out) {
  return find_device(bus_id, out, [&](const Inventory& each) { return has_bus_id(each, bus_id); });
}

Status nvmlDeviceGetIndex(Handle device, unsigned* out) {
  Inventory found;
  NVML_TRY(look(device, found));
  return give(out, reversed(found, ordinal_of(device)));
}

Status nvmlDeviceGetName(Handle device, char* out, unsigned length) {
  Inventory found;
  NVML_TRY(look(device, found));
  return give_text(out, length, kDeviceName);
}

Status nvmlDeviceGetUUID(Handle device, char* out, unsigned length) {
  Inventory found;
  NVML_TRY(look(device, found));
  return give_text(out, length, uuid_text(found));
}

Status nvmlDeviceGetPciInfo_v3(Handle device, PciInfo* out) {
  Inventory found;
  NVML_TRY(look(device, found));
  const auto bus = static_cast<unsigned char>(found.pci_bus);
  PciInfo info{.bus = bus};
  std::snprintf(info.short_bus_id, sizeof info.short_bus_id, "0000:%02X:00.0", bus);
  std::snprintf(info.bus_id, sizeof info.bus_id, "00000000:%02X:00.0", bus);
  return give(out, info);
}

Status nvmlDeviceGetMemoryInfo(Handle device, Memory* out) {
  MemoryV2 memory{};
  NVML_TRY(read_memory(device, memory));
  return give(out, Memory{memory.total, memory.free, memory.used + memory.reserved});
}

Status nvmlDeviceGetMemoryInfo_v2(Handle device, MemoryV2* out) {
  MemoryV2 memory{};
  NVML_TRY(read_memory(device, memory));
  return out != nullptr && out->version != kMemoryV2 ? kVersionMismatch : give(out, memory);
}

// PyTorch insists on finding these.
Status nvmlDeviceGetNvLinkRemoteDeviceType(Handle device, unsigned /*link*/, int* /*out*/) {
  return lacks_feature(device);
}

Status nvmlDeviceGetNvLinkRemotePciInfo_v2(Handle device, unsigned /*link*/, PciInfo* /*out*/) {
  return lacks_feature(device);
}

Status nvmlDeviceGetGpuFabricInfoV(Handle device, void* /*out*/) { return lacks_feature(device); }

}  // namespace vramsim::nvml
