#pragma once

#include <absl/types/span.h>

#include <map>
#include <vector>

#include "backend/backend.h"
#include "backend/stash.h"
#include "backend/thrift.h"
#include "backend/vmm_plan.h"
#include "backend/vmm_probe.h"

namespace vram {

// The `vmm` backend: physical handles mapped into reserved addresses. Idle handles can be mapped
// again elsewhere, side by side, to serve a request that no hole fits.
class VmmBackend final : public Backend {
 public:
  VmmBackend(const Ground& ground, const VmmSupport& support, uint64_t least_page);

  BackendKind kind() const override { return BackendKind::kVmm; }
  Block* provide(const Need& need) override;
  Block* provide_solitary(const Need& need, uint64_t alignment, bool is_stable) override;
  void release_solitary(Block* block) override;
  uint64_t release(uint64_t bytes) override;
  void tidy(bool thoroughly) override;
  void enable_peer(Context& peer) override;
  Shareable share(const Block* block) override;
  void abandon() override;

  // Pausing (vmm_pause.cpp). No work may touch the extents, and no request may reach the heap until
  // all have been resumed.

  struct Paused {
    Extent extent;
    Stash::Slot contents;
    bool has_new_handle = false;  // these two, while it is being resumed
    bool is_mapped = false;
  };
  // Copies the extents' contents, and changes nothing.
  std::vector<Paused> save(const std::vector<Extent>& extents, Stash& stash);
  // After a failure some are paused and the rest are as they were.
  void pause(std::vector<Paused> saved);
  // Gives every paused extent pages and its contents, or returns false if there is no room. One of
  // the next two must follow, however it ends.
  bool begin_resume();
  void cancel_resume() noexcept;
  void finish_resume() noexcept;

 private:
  // An address that a handle has left, which is unmapped once `pool` has passed `stamp`.
  struct StaleMapping {
    Block* range;
    uint64_t handle;
    Pool* pool;
    uint64_t stamp;
  };

  uint64_t releasable_bytes() override;

  // Growing and moving (vmm_backend.cpp).
  bool reserve_addresses(const Need& need);
  Block* claim_for(const Site& site, Plan& plan);
  bool create_handles(Plan& plan, const Options& options);
  Block* carry_out(const Need& need, const Site& site, Plan& plan, Block* range);
  Block* commit(const Need& need, const Site& site, const Plan& plan, Block* range);
  void undo(const Site& site, const Plan& plan, Block* range, size_t mapped);
  // These return false if the device has no memory left for page tables.
  bool map(const Extent& extent);
  bool set_access(uint64_t address, uint64_t size, absl::Span<const CUmemAccessDesc> access);

  // Giving back (vmm_release.cpp).
  std::vector<Piece> releasable_handles() const;
  bool is_mapped_twice(uint64_t handle) const;
  void claim_sources(std::vector<Piece>& pieces);
  uint64_t release_claimed(const std::vector<Piece>& pieces);
  void release_handle(uint64_t handle, uint64_t size);
  void free_addresses(uint64_t address, uint64_t size);
  void free_empty_reservations();

  // vmm_pause.cpp.
  void forget_idle_paused_extents();
  void unmap_leftover(Paused& paused);

  VmmSupport support_;
  std::vector<CUmemAccessDesc> access_;  // this device, then its peers
  Thrift thrift_;
  std::vector<StaleMapping> stale_;
  std::vector<Extent> unreleased_handles_;  // the driver has so far refused to take them back
  std::map<uint64_t, Paused> paused_;       // by address
};

}  // namespace vram
