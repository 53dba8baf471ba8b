#include "heap/heap.h"

#include <algorithm>
#include <bit>
#include <new>

#include "base/error.h"

namespace vram {

Heap::Heap() {
  add_pool(clean_);
  add_pool(gaps_);
}

Heap::~Heap() {
  std::vector<const Extent*> extents;
  for_each_extent([&](const Extent& extent) { extents.push_back(&extent); });
  for (const Extent* extent : extents) delete extent;
}

void Heap::add_pool(Pool& pool) {
  const size_t id = std::find(pools_.begin(), pools_.end(), nullptr) - pools_.begin();
  if (id > UINT16_MAX) {
    fail(VRAM_ERROR_UNSUPPORTED, "more than {} streams and graphs hold memory in one context",
         UINT16_MAX);
  }
  if (id == pools_.size()) pools_.push_back(nullptr);
  pools_[id] = &pool;
  pool.id = static_cast<uint16_t>(id);
}

void Heap::for_each_cache_pool(absl::FunctionRef<void(Pool&)> visit) const {
  for (Pool* pool : pools_) {
    if (pool != nullptr && pool != &gaps_ && !pool->is_private) visit(*pool);
  }
}

Block* Heap::allocate(Block* idle, uint64_t size, uint64_t alignment, uint64_t requested,
                      Pool& owner) {
  reserve_nodes(2);
  const bool inherits_work = &pool_of(idle) == &owner;
  const uint64_t begin = round_up(idle->address, alignment);
  Block* block = claim_part(idle, begin, begin + size);
  if (!inherits_work) block->stamp = 0;
  allocate_whole(block, requested, owner);
  return block;
}

void Heap::allocate_whole(Block* block, uint64_t requested, Pool& owner) {
  book_live(block, requested, owner);
  note_peaks();
}

void Heap::make_pending(Block* block, Pool& pool) {
  *store_.link_to(block->address) = block->next;
  unbook_live(block);
  book_pending(block, pool);
}

void Heap::begin_pending(Block* block, Pool& pool) {
  touch(block);
  book_pending(block, pool);
}

void Heap::book_pending(Block* block, Pool& pool) {
  block->state = BlockState::kPending;
  block->pool = pool.id;
  pool.pending.current += block->size;
  usage_.pending.current += block->size;
}

void Heap::end_pending(Block* block) {
  pool_of(block).pending.current -= block->size;
  usage_.pending.current -= block->size;
  untouch(block);
  block->state = BlockState::kClaimed;
}

Block* Heap::file(Block* block, Pool& pool, uint64_t stamp) {
  if (!pool.is_private) return file_cached(block, pool, stamp);
  for (const Block* neighbour : {block->before, block->after}) {
    if (neighbour != nullptr && neighbour->is_idle_in(pool.id)) untouch(neighbour);
  }
  usage_.pooled.current += block->size;
  block = file_cached(block, pool, stamp);
  touch(block);
  return block;
}

void Heap::claim(Block* block) {
  Pool& pool = pool_of(block);
  pool.index(block->arena).remove(block);
  pool.idle.current -= block->size;
  block->state = BlockState::kClaimed;
  if (pool.is_private) {
    usage_.pooled.current -= block->size;
    untouch(block);
  }
}

Block* Heap::claim_part(Block* block, uint64_t begin, uint64_t end) {
  Pool& pool = pool_of(block);
  claim(block);
  if (end < block->end()) file(split(block, end - block->address), pool, block->stamp);
  if (begin == block->address) return block;
  Block* part = split(block, begin - block->address);
  file(block, pool, block->stamp);
  return part;
}

Block* Heap::find_containing(uint64_t address) {
  if (Block* block = find_live(address)) return block;
  for (const Segment& segment : segments_) {
    if (segment.first == nullptr || address - segment.base >= segment.size) continue;
    Block* block = segment.first;
    while (block->end() <= address) block = block->after;
    return block;
  }
  return nullptr;
}

void Heap::for_each_block(absl::FunctionRef<void(Block*)> visit) const {
  for (const Segment& segment : segments_) {
    for (Block* block = segment.first; block != nullptr; block = block->after) visit(block);
  }
}

Block* Heap::open_segment(uint64_t base, uint64_t size, int page_shift, Arena arena) {
  reserve_nodes(1);
  if (vacant_segments_.empty()) {
    segments_.emplace_back();
    vacant_segments_.reserve(segments_.capacity());  // so that removing one never allocates
    vacant_segments_.push_back(static_cast<uint32_t>(segments_.size() - 1));
  }
  Segment segment{.base = base, .size = size, .page_shift = page_shift};
  const size_t pages = ((size - 1) >> page_shift) + 1;
  segment.pages.reset(static_cast<Extent**>(std::calloc(pages, sizeof(void*))));
  if (segment.pages == nullptr) throw std::bad_alloc();

  const uint32_t id = vacant_segments_.back();
  vacant_segments_.pop_back();
  segment.first = store_.make();
  *segment.first = {.address = base, .size = size, .segment = id, .arena = arena};
  segments_[id] = std::move(segment);
  return segments_[id].first;
}

Block* Heap::add_segment(const Extent& memory, Arena arena, bool is_solitary) {
  auto extent = std::make_unique<Extent>(memory);
  Block* block = open_segment(memory.address, memory.size, Segment::kUnpaged, arena);
  Segment& segment = segments_[block->segment];
  segment.is_solitary = is_solitary;
  segment.extent_at(memory.address) = extent.release();
  usage_.reserved.add(memory.size);
  return block;
}

Block* Heap::add_paged_segment(uint64_t base, uint64_t size, uint64_t page, Arena arena) {
  return file(open_segment(base, size, std::countr_zero(page), arena), gaps_, 0);
}

void Heap::remove_segment(Block* block) {
  if (!segment_of(block).is_paged()) remove_extent(block->segment, block->address);
  segments_[block->segment] = {};
  vacant_segments_.push_back(block->segment);
  store_.recycle(block);
}

void Heap::add_extent(uint32_t segment_id, const Extent& extent) {
  const Segment& segment = segments_[segment_id];
  std::fill(&segment.extent_at(extent.address), &segment.extent_at(extent.end() - 1) + 1,
            new Extent{extent.address, extent.size, extent.handle});
  usage_.reserved.add(extent.size);
}

void Heap::remove_extent(uint32_t segment_id, uint64_t address) {
  const Segment& segment = segments_[segment_id];
  const std::unique_ptr<Extent> extent(segment.extent_at(address));
  std::fill(&segment.extent_at(address), &segment.extent_at(extent->end() - 1) + 1, nullptr);
  usage_.reserved.current -= extent->size;
}

Extent& Heap::extent_at(uint64_t address) const {
  return *std::find_if(segments_.begin(), segments_.end(), [&](const Segment& segment) {
            return address - segment.base < segment.size;
          })->extent_at(address);
}

void Heap::for_each_extent(const Block* block, absl::FunctionRef<void(const Extent&)> visit) const {
  const Segment& segment = segment_of(block);
  for (uint64_t address = block->address; address < block->end();) {
    const Extent& extent = *segment.extent_at(address);
    address = extent.end();
    visit(extent);
  }
}

void Heap::for_each_extent(absl::FunctionRef<void(const Extent&)> visit) const {
  for_each_block([&](const Block* block) {
    // Gaps and the old addresses of moved pages have none.
    if (segment_of(block).extent_at(block->address) == nullptr) return;
    for_each_extent(block, [&](const Extent& extent) {
      if (extent.address >= block->address) visit(extent);
    });
  });
}

void Heap::note_peaks() {
  usage_.pending.note_peak();
  usage_.pooled.note_peak();
  usage_.peak_cached = std::max(usage_.peak_cached, usage_.cached());
  note_pinned();
  for_each_cache_pool([](Pool& pool) {
    pool.idle.note_peak();
    pool.pending.note_peak();
    pool.note_reserved();
  });
}

void Heap::restart_live_peaks() {
  earlier_high_water_ = high_water();
  usage_.requested.peak = usage_.requested.current;
  usage_.allocated.peak = usage_.allocated.current;
}

void Heap::reset_peaks() {
  restart_live_peaks();
  const auto reset = [](auto&... gauges) { ((gauges.peak = gauges.current), ...); };
  reset(usage_.reserved, usage_.pending, usage_.pooled);
  usage_.peak_cached = usage_.cached();
  usage_.peak_pinned = usage_.pinned();
  for_each_cache_pool([&](Pool& pool) {
    reset(pool.requested, pool.allocated, pool.idle, pool.pending);
    pool.peak_reserved = pool.reserved();
  });
}

}  // namespace vram
