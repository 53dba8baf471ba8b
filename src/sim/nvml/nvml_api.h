#pragma once

// The part of NVML's documented interface that is simulated. NVIDIA's header is not among those
// that the project builds with.

namespace vramsim::nvml {

enum Status : int {
  kSuccess = 0,
  kUninitialized = 1,
  kInvalidArgument = 2,
  kNotSupported = 3,
  kNoPermission = 4,
  kNotFound = 6,
  kInsufficientSize = 7,
  kDriverNotLoaded = 9,
  kVersionMismatch = 25,
};

using Handle = struct OpaqueDevice*;
using Bytes = unsigned long long;
constexpr Bytes kUnknownBytes = ~Bytes{0};

struct Memory {
  Bytes total;
  Bytes free;
  Bytes used;  // the reserve included
};

struct MemoryV2 {
  unsigned version;
  Bytes total;
  Bytes reserved;
  Bytes free;
  Bytes used;
};
constexpr unsigned kMemoryV2 = sizeof(MemoryV2) | 2U << 24;

struct ProcessV1 {
  unsigned process;
  Bytes bytes;
};

struct ProcessV2 {
  unsigned process;
  Bytes bytes;
  unsigned gpu_instance = ~0U;
  unsigned compute_instance = ~0U;
};

struct PciInfo {
  char short_bus_id[16];
  unsigned domain;
  unsigned bus;
  unsigned device;
  unsigned product;
  unsigned subsystem;
  char bus_id[32];
};

}  // namespace vramsim::nvml

#pragma GCC visibility push(default)
namespace vramsim::nvml {
extern "C" {
// NOLINTBEGIN(readability-identifier-naming): NVIDIA chose these names

Status nvmlInit();
Status nvmlInit_v2();
Status nvmlInitWithFlags(unsigned flags);
Status nvmlShutdown();
const char* nvmlErrorString(Status status);
Status nvmlSystemGetDriverVersion(char* out, unsigned length);
Status nvmlSystemGetCudaDriverVersion(int* out);
Status nvmlSystemGetCudaDriverVersion_v2(int* out);
Status nvmlSystemGetProcessName(unsigned process, char* out, unsigned length);

Status nvmlDeviceGetCount_v2(unsigned* out);
Status nvmlDeviceGetHandleByIndex_v2(unsigned index, Handle* out);
Status nvmlDeviceGetHandleByUUID(const char* uuid, Handle* out);
Status nvmlDeviceGetHandleByPciBusId_v2(const char* bus_id, Handle* out);
Status nvmlDeviceGetIndex(Handle device, unsigned* out);
Status nvmlDeviceGetName(Handle device, char* out, unsigned length);
Status nvmlDeviceGetUUID(Handle device, char* out, unsigned length);
Status nvmlDeviceGetPciInfo_v3(Handle device, PciInfo* out);
Status nvmlDeviceGetMemoryInfo(Handle device, Memory* out);
Status nvmlDeviceGetMemoryInfo_v2(Handle device, MemoryV2* out);
Status nvmlDeviceGetNvLinkRemoteDeviceType(Handle device, unsigned link, int* out);
Status nvmlDeviceGetNvLinkRemotePciInfo_v2(Handle device, unsigned link, PciInfo* out);
Status nvmlDeviceGetGpuFabricInfoV(Handle device, void* out);

Status nvmlDeviceGetComputeRunningProcesses(Handle device, unsigned* count, ProcessV1* out);
Status nvmlDeviceGetComputeRunningProcesses_v2(Handle device, unsigned* count, ProcessV2* out);
Status nvmlDeviceGetComputeRunningProcesses_v3(Handle device, unsigned* count, ProcessV2* out);
Status nvmlDeviceGetGraphicsRunningProcesses(Handle device, unsigned* count, ProcessV1* out);
Status nvmlDeviceGetGraphicsRunningProcesses_v2(Handle device, unsigned* count, ProcessV2* out);
Status nvmlDeviceGetGraphicsRunningProcesses_v3(Handle device, unsigned* count, ProcessV2* out);

// NOLINTEND(readability-identifier-naming)
}  // extern "C"
}  // namespace vramsim::nvml
#pragma GCC visibility pop
