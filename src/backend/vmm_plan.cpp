#include "backend/vmm_plan.h"

#include <algorithm>
#include <bit>

#include "backend/tune.h"

namespace vram {
namespace {

uint64_t size_of(const Block* block) { return block != nullptr ? block->size : 0; }

// Largest first. Among equals, those of small holes, so that large holes stay whole.
std::vector<Piece> list_donors(const Heap& heap, const Need& need, const Site& site, uint64_t page) {
  std::vector<Piece> donors;
  heap.for_each_cache_pool([&](const Pool& pool) {
    for (const FreeIndex& index : pool.indexes) {
      index.for_each(page, [&](Block* block) {
        if (need.can_use(block) && block != site.left && block != site.right) {
          list_whole_handles(heap, block, donors);
        }
      });
    }
  });
  std::stable_sort(donors.begin(), donors.end(),
                   [](const Piece& a, const Piece& b) { return a.extent.size > b.extent.size; });
  return donors;
}

struct HandleSizes {
  uint64_t least;  // growth comes in steps of this
  uint64_t most;
};

HandleSizes handle_sizes(const Heap& heap, const Need& need, const Site& site,
                         const PlanLimits& limits) {
  const uint64_t page = limits.page;
  const auto within = [&](double size, uint64_t most) {
    return std::clamp(std::bit_floor(uint64_t(size)), page, std::max(page, most));
  };
  if (need.arena == Arena::kSmall) return {page, page};
  const uint64_t demand = std::max(heap.high_water(), heap.usage().allocated.current + need.size);
  uint64_t most = within(limits.room.ceiling / TUNE(CEIL, 1024), need.options.max_handle);
  most = within(std::max(demand / TUNE(MOST, 128), need.size / TUNE(REQ, 16)), most);
  most = within(saturating_sub(limits.room.available, site.missing) / TUNE(NEAR, 64), most);
  return {within(demand / TUNE(LEAST, 512), std::min(most, uint64_t(TUNE(LEASTMAX, 32)) * kMiB)), most};
}

}  // namespace

void list_whole_handles(const Heap& heap, Block* block, std::vector<Piece>& pieces) {
  heap.for_each_extent(block, [&](const Extent& extent) {
    if (extent.address >= block->address && extent.end() <= block->end()) {
      pieces.push_back({extent, block});
    }
  });
}

std::optional<Site> choose_site(Heap& heap, const Need& need, uint64_t page) {
  std::optional<Site> best;
  const auto consider = [&](Block* gap, Block* left, Block* right) {
    const uint64_t lacking = saturating_sub(need.size, size_of(left) + size_of(right));
    uint64_t missing = round_up(lacking, page);
    if (missing > gap->size) return;
    if (left != nullptr && right != nullptr) missing = gap->size;
    if (!best || missing < best->missing) best = Site{gap, left, right, missing};
  };
  // Gaps come smallest first, so that ties keep the addresses in use compact.
  heap.gaps().index(need.arena).for_each(0, [&](Block* gap) {
    Block* left = need.can_use(gap->before) ? gap->before : nullptr;
    Block* right = need.can_use(gap->after) ? gap->after : nullptr;
    if (left != nullptr && right != nullptr && TUNE(BRIDGE, 1)) consider(gap, left, right);
    consider(gap, left, nullptr);
    if (right != nullptr && TUNE(RIGHT, 1)) consider(gap, nullptr, right);
  });
  return best;
}

Plan make_plan(const Heap& heap, const Need& need, const Site& site, const PlanLimits& limits) {
  Plan plan;
  const HandleSizes sizes = handle_sizes(heap, need, site, limits);
  const uint64_t available = round_down(limits.room.available, limits.page);
  const uint64_t must_move = saturating_sub(site.missing, available);
  const uint64_t to_move = std::min(site.missing, std::max(must_move, limits.to_recycle));
  const auto add = [&](const Piece& piece) {
    plan.pieces.push_back(piece);
    plan.bytes += piece.extent.size;
  };

  if (to_move != 0) {
    std::optional<Piece> oversized;
    for (const Piece& donor : list_donors(heap, need, site, limits.page)) {
      if (plan.bytes >= to_move) break;
      if (plan.bytes + donor.extent.size <= site.missing) {
        add(donor);
      } else if (!oversized || donor.extent.size < oversized->extent.size) {
        oversized = donor;
      }
    }
    if (oversized && plan.bytes < to_move) {
      const bool fits = plan.bytes + oversized->extent.size <= site.gap->size;
      const bool is_forced = plan.bytes < must_move;
      const bool is_modest = oversized->extent.size <= sizes.most * TUNE(MODEST, 1);
      if (fits && (is_modest || (is_forced && need.releasing == Releasing::kNever))) {
        add(*oversized);
      } else if (is_forced || (need.releasing == Releasing::kFreely && TUNE(TRADE, 0))) {
        plan.to_trade = oversized;
      }
    }
  }

  while (plan.bytes < site.missing) {
    const uint64_t remaining = site.missing - plan.bytes;
    uint64_t size = std::min(sizes.most, round_up(remaining, sizes.least));
    if (size > site.gap->size - plan.bytes || plan.new_bytes + size > available) {
      size = std::min(size, remaining);
    }
    add({.extent = {.size = size}});
    plan.new_bytes += size;
  }

  // The largest go next to the idle neighbour, deep inside the block, where they pin nothing.
  std::stable_sort(plan.pieces.begin(), plan.pieces.end(), [&](const Piece& a, const Piece& b) {
    return site.right != nullptr ? a.extent.size < b.extent.size : a.extent.size > b.extent.size;
  });
  return plan;
}

}  // namespace vram
