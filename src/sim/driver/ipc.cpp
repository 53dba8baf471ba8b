// An exported descriptor is a new opening of the file that holds all device bytes, positioned at a
// note that describes the handle. It carries a lock on that note, which the kernel drops with the
// descriptor's last copy: that is how the exporter knows when the memory can go.

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>

#include "sim/driver/execution.h"
#include "sim/driver/memory.h"

namespace vramsim {
namespace {

constexpr uint64_t kMagic = 0x316d69736d617276;  // "vramsim1"

struct HandleNote {
  uint64_t magic;
  uint64_t offset;  // 0 if the exporter has no real bytes
  uint64_t size;
  CUmemAllocationProp properties;
};

struct BufferNote {
  uint64_t magic;
  uint64_t offset;  // likewise; of the page where the buffer starts
  uint64_t lead;    // from there to the buffer
  uint64_t size;
  uint64_t id;
  pid_t process;
  int file;
  CUdevice device;
};
static_assert(sizeof(BufferNote) <= sizeof(CUipcMemHandle));

int reopen(pid_t process, int file) {
  char path[64];
  std::snprintf(path, sizeof path, "/proc/%d/fd/%d", process, file);
  return open(path, O_RDWR | O_CLOEXEC);
}

struct flock lock_on(uint64_t offset, short type) {
  return {.l_type = type, .l_whence = SEEK_SET, .l_start = static_cast<off_t>(offset), .l_len = 1};
}

int export_descriptor(World& w, Physical& physical) {
  if (physical.imported_file >= 0) return fcntl(physical.imported_file, F_DUPFD_CLOEXEC, 0);
  const int file = reopen(getpid(), w.pages.file());
  if (file < 0) return -1;
  if (physical.note_offset == 0) physical.note_offset = w.pages.new_offset(sizeof(HandleNote));
  const auto at = static_cast<off_t>(physical.note_offset);
  const HandleNote note{kMagic, physical.offset, physical.size, physical.properties};
  struct flock lock = lock_on(physical.note_offset, F_RDLCK);
  if (pwrite(file, &note, sizeof note, at) == sizeof note && lseek(file, at, SEEK_SET) == at &&
      fcntl(file, F_OFD_SETLK, &lock) == 0) {
    return file;
  }
  close(file);
  return -1;
}

// Both processes must have the device, and agree on whether it holds real bytes.
CUresult check_note(const World& w, uint64_t magic, uint64_t offset, CUdevice place) {
  if (magic != kMagic) return CUDA_ERROR_INVALID_VALUE;
  if (place != kOnHost && !w.has_device(place)) return CUDA_ERROR_INVALID_DEVICE;
  return w.settings.bytes && offset == 0 ? CUDA_ERROR_NOT_SUPPORTED : CUDA_SUCCESS;
}

CUresult map_buffer(World& w, const BufferNote& note, Address& out) {
  const uint64_t size = round_up(note.lead + note.size, kPage);
  const int file = reopen(note.process, note.file);
  if (file < 0) return CUDA_ERROR_MAP_FAILED;
  const Address start = w.pages.reserve(size, kPage);
  const bool attached = start != 0 && w.pages.attach(range_at(start, size), file, note.offset);
  close(file);
  if (start != 0 && !attached) w.pages.unreserve(range_at(start, size));
  out = start + note.lead;
  return attached ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

}  // namespace

void collect_lent(World& w) {
  std::erase_if(w.lent, [&](const Physical& physical) {
    struct flock lock = lock_on(physical.note_offset, F_WRLCK);
    if (fcntl(w.pages.file(), F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK) return false;
    w.pages.discard_bytes(physical.note_offset, 64 * kKiB);
    w.pages.discard_bytes(physical.offset, physical.size);
    return_physical(w, physical.place(), physical.size);
    return true;
  });
}

}  // namespace vramsim

using namespace vramsim;

CUresult cuMemExportToShareableHandle(void* out, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags) {
  return call("cuMemExportToShareableHandle", [&](World& w) {
    Physical* const physical = find_physical(w, handle);
    if (out == nullptr || physical == nullptr || flags != 0 ||
        type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR ||
        physical->properties.requestedHandleTypes != type) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    const int file = export_descriptor(w, *physical);
    return file < 0 ? CUDA_ERROR_OPERATING_SYSTEM : give(static_cast<int*>(out), file);
  });
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle* out, void* descriptor,
                                        CUmemAllocationHandleType type) {
  return call("cuMemImportFromShareableHandle", [&](World& w) {
    if (type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) return CUDA_ERROR_NOT_SUPPORTED;
    const auto file = static_cast<int>(address_of(descriptor));
    HandleNote note{};
    if (out == nullptr ||
        pread(file, &note, sizeof note, lseek(file, 0, SEEK_CUR)) != sizeof note) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    const CUdevice place = place_of(note.properties.location);
    SIM_TRY(check_note(w, note.magic, note.offset, place));
    const int kept = fcntl(file, F_DUPFD_CLOEXEC, 0);
    if (kept < 0) return CUDA_ERROR_OPERATING_SYSTEM;
    const uint64_t handle = new_id();
    w.physicals[handle] = {.size = note.size,
                           .properties = note.properties,
                           .offset = note.offset,
                           .imported_file = kept};
    ++w.counts_of(place).live_handles;
    return give(out, handle);
  });
}

// Whichever of its bytes `address` names, the handle names the allocation's base.
CUresult cuIpcGetMemHandle(CUipcMemHandle* out, CUdeviceptr address) {
  return call("cuIpcGetMemHandle", [&](World& w) {
    const Region* const region = region_around(w, address);
    if (out == nullptr || region == nullptr || region->kind != Region::Kind::kPlain) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    const Address page = round_down(region->range.begin, kPage);
    BufferNote note;
    std::memset(&note, 0, sizeof note);  // handles are compared as bytes, padding included
    note.magic = kMagic;
    note.offset = w.pages.offset_of(page);
    note.lead = region->range.begin - page;
    note.size = region->range.size();
    note.id = region->id;
    note.process = getpid();
    note.file = w.pages.file();
    note.device = region->device;
    *out = {};
    std::memcpy(out, &note, sizeof note);
    return CUDA_SUCCESS;
  });
}

CUresult cuIpcOpenMemHandle_v2(CUdeviceptr* out, CUipcMemHandle handle, unsigned flags) {
  return call("cuIpcOpenMemHandle", [&](World& w) {
    if (out == nullptr || flags != CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    BufferNote note{};
    std::memcpy(&note, &handle, sizeof note);
    SIM_TRY(check_note(w, note.magic, note.offset, note.device));
    if (note.device == kOnHost || note.size == 0 || note.size > kAddressLimit ||
        note.lead >= kPage) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    if (note.process == getpid()) return CUDA_ERROR_INVALID_CONTEXT;
    Context& context = current_context();
    if (note.device != context.device && !w.settings.peers) {
      return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
    }
    const auto exporter = static_cast<uint64_t>(note.process);
    for (auto& [start, region] : w.regions) {
      if (region.exporter != exporter || region.device != note.device) continue;
      if (region.context == &context && region.exported_id == note.id) {
        ++region.opens;
        return give(out, start);
      }
      // Only one context of each device may open the handles of one exporter.
      if (region.context != &context && region.context->device == context.device) {
        return CUDA_ERROR_ALREADY_MAPPED;
      }
    }
    Address start = 0;
    SIM_TRY(map_buffer(w, note, start));
    Region& region =
        add_region(w, Region::Kind::kImported, range_at(start, note.size), note.device, &context);
    region.opens = 1;
    region.exporter = exporter;
    region.exported_id = note.id;
    return give(out, start);
  });
}

CUresult cuIpcOpenMemHandle(CUdeviceptr* out, CUipcMemHandle handle, unsigned flags) {
  return cuIpcOpenMemHandle_v2(out, handle, flags);
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address) {
  return call("cuIpcCloseMemHandle", [&](World& w) {
    Region* const region = region_at(w, address);
    if (region == nullptr || region->kind != Region::Kind::kImported) {
      return misuse(w, "not what cuIpcOpenMemHandle returned");
    }
    if (--region->opens > 0) return CUDA_SUCCESS;
    w.judge.expect_idle(region->range, nullptr, "unmap", "cuIpcCloseMemHandle");
    release_region(w, *region);
    return CUDA_SUCCESS;
  });
}
