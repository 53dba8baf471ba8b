#include "backend/backend.h"

#include "backend/async_backend.h"
#include "backend/segment_backend.h"
#include "backend/vmm_backend.h"
#include "base/error.h"

namespace vram {

Room Backend::make_room(uint64_t bytes, const Need& need) {
  const Room room = budget_.room(need.options);
  if (room.available >= bytes || need.releasing == Releasing::kNever) return room;
  const uint64_t over_limit = saturating_sub(budget_.reserved(), budget_.limit(need.options));
  const uint64_t lacking = bytes - room.available + over_limit;
  if (releasable_bytes() < lacking) return room;
  release(lacking);
  return budget_.room(need.options);
}

BackendChoice choose_backend(const Ground& ground, const Options& options) {
  const auto plain = [&](std::string reason) {
    return BackendChoice{std::make_unique<SegmentBackend>(ground, options.min_handle),
                         std::move(reason)};
  };
  constexpr const char* kAskedFor = "the backend option asks for it";
  if (!options.cache) return plain("with cache:off each block is a cuMemAlloc of its own");
  if (options.backend == BackendKind::kMalloc) return plain(kAskedFor);
  if (options.backend == BackendKind::kAsync) {
    return {std::make_unique<AsyncBackend>(ground, options.min_handle), kAskedFor};
  }

  const VmmProbe probe = probe_vmm(ground.context.device());
  if (!probe.support) {
    if (options.backend == BackendKind::kAuto) return plain("pages cannot be moved: " + probe.why);
    fail(VRAM_ERROR_UNSUPPORTED, "backend vmm does not work on device {}: {}. Use backend:auto",
         ground.context.device(), probe.why);
  }
  return {
      std::make_unique<VmmBackend>(ground, *probe.support, options.min_handle),
      options.backend == BackendKind::kVmm
          ? kAskedFor
          : "the device passed a probe of the virtual memory calls, so idle pages can be moved"};
}

BackendChoice choose_host_backend(const Ground& ground, const Options& options) {
  return {std::make_unique<VmmBackend>(ground, probe_host_vmm(ground.context.device()),
                                       options.min_handle),
          "the device is full, and the spill option allows host memory"};
}

}  // namespace vram
