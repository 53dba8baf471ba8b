#include "blocks.h"

#include <unistd.h>
#include <vramalloc/vramalloc.h>
#include <vramsim.h>

#include <cstdio>

namespace tenant {
namespace {

// Memory changes hands only in pages, so each page, and the end of the block, gets a word.
template <typename Visit>
void for_each_stamp(void* pointer, uint64_t bytes, uint64_t salt, Visit visit) {
  auto* words = static_cast<uint64_t*>(pointer);
  const uint64_t last = bytes / sizeof *words - 1;
  const uint64_t owner = (static_cast<uint64_t>(getpid()) << 40) ^ (salt << 20);
  for (uint64_t i = 0; i < last; i += kMiB / sizeof *words) visit(words[i], owner + i);
  visit(words[last], ~owner);
}

}  // namespace

void require(bool holds, const std::string& what) {
  if (holds) return;
  std::fprintf(stderr, "tenant %d: %s\n", getpid(), what.c_str());
  _exit(1);
}

void require_ok(int result, const char* call) {
  if (result == 0) return;
  require(false, std::string(call) + " gave " + std::to_string(result) + ": " + vram_last_error());
}

void enter_context() {
  CUcontext context = nullptr;
  MUST(cuInit(0));
  MUST(cuDevicePrimaryCtxRetain(&context, 0));
  MUST(cuCtxSetCurrent(context));
}

uint64_t reserved_bytes() {
  vram_stats stats{.size = sizeof stats};
  MUST(vram_get_stats(&stats, 0));
  return stats.reserved.current;
}

Blocks::Blocks(bool is_stamped) : is_stamped_(is_stamped) {
  MUST(cuStreamCreate(&stream_, CU_STREAM_NON_BLOCKING));
}

uint64_t Blocks::live_bytes() const {
  uint64_t bytes = 0;
  for (const auto& [number, block] : blocks_) bytes += block.bytes;
  return bytes;
}

uint64_t Blocks::allocate(uint64_t bytes, uint32_t flags) {
  const vram_request request{
      .size = sizeof request, .bytes = bytes, .flags = flags, .stream = stream_};
  void* pointer = nullptr;
  const vram_status status = vram_alloc_with(&pointer, &request);
  if (status == VRAM_ERROR_OUT_OF_MEMORY) return 0;
  MUST(status);
  const Block block{pointer, bytes, vramsim_block_begin(pointer, bytes)};
  if (is_stamped_) {
    for_each_stamp(pointer, bytes, block.judged, [](uint64_t& word, uint64_t own) { word = own; });
  }
  vramsim_block_access(block.judged, stream_);
  const uint64_t number = blocks_.empty() ? 1 : blocks_.rbegin()->first + 1;
  blocks_.emplace(number, block);
  return number;
}

void Blocks::free(uint64_t number, bool is_unordered) {
  const Block block = blocks_.at(number);
  check(block);
  vramsim_block_access(block.judged, stream_);
  vramsim_block_end(block.judged);
  MUST(is_unordered ? vram_free_unordered(block.pointer) : vram_free(block.pointer, stream_));
  blocks_.erase(number);
}

uint64_t Blocks::number_at(size_t index) const {
  return std::next(blocks_.begin(), static_cast<ptrdiff_t>(index))->first;
}

void Blocks::check() const {
  for (const auto& [number, block] : blocks_) check(block);
  if (vramsim_finding_count() != 0) require(false, vramsim_finding(0));
  MUST(vram_check());
}

void Blocks::check(const Block& block) const {
  if (!is_stamped_) return;
  for_each_stamp(block.pointer, block.bytes, block.judged, [](const uint64_t& word, uint64_t own) {
    if (word != own) require(false, "a live block has lost its contents");
  });
}

}  // namespace tenant
