#include "cli/self_test.h"

#include <algorithm>
#include <vector>

#include "replay/library_allocator.h"

namespace vram::cli {
namespace {

using replay::check;

struct Filled {
  void* ptr;
  size_t bytes;
  CUstream stream;
  unsigned char value;
};

CUdeviceptr address(const Filled& block) { return reinterpret_cast<CUdeviceptr>(block.ptr); }

void expect(bool holds, const std::string& otherwise) {
  if (!holds) throw std::runtime_error(otherwise);
}

void expect_intact(const replay::Gpu& gpu, const Filled& block) {
  std::vector<unsigned char> copy(block.bytes);
  VRAM_DRIVER_CALL(gpu.driver(), cuStreamSynchronize, block.stream);
  VRAM_DRIVER_CALL(gpu.driver(), cuMemcpyDtoH, copy.data(), address(block), block.bytes);
  expect(copy == std::vector<unsigned char>(block.bytes, block.value),
         "a block of " + readable_size(block.bytes) + " does not hold what was written to it");
}

}  // namespace

void self_test(const replay::Gpu& gpu) {
  std::vector<Filled> blocks;
  unsigned char value = 0;
  const auto add = [&](size_t bytes, size_t stream) {
    Filled block{nullptr, bytes, gpu.streams().at(stream).handle, ++value};
    check(vram_alloc(&block.ptr, bytes, gpu.device(), block.stream));
    VRAM_DRIVER_CALL(gpu.driver(), cuMemsetD8Async, address(block), value, bytes, block.stream);
    blocks.push_back(block);
  };

  for (int i = 0; i < 6; ++i) add(4 * kMiB, 0);
  // Leave holes with writes still queued, then ask another stream for more than any one holds.
  for (const int i : {4, 2, 0}) {
    check(vram_free(blocks[i].ptr, blocks[i].stream));
    blocks.erase(blocks.begin() + i);
  }
  add(10 * kMiB, 1);
  for (const size_t bytes : {size_t{1}, size_t{1000}, size_t{300'000}}) {
    add(bytes, 0);
    add(bytes, 1);
  }

  for (const Filled& block : blocks) expect_intact(gpu, block);
  for (const Filled& block : blocks) check(vram_free(block.ptr, block.stream));
  expect(vram_free(blocks[0].ptr, blocks[0].stream) == VRAM_ERROR_INVALID_POINTER,
         "a double free was not refused");
  check(vram_check());
  check(vram_trim(gpu.device(), 0));
  vram_stats stats{.size = sizeof stats};
  check(vram_get_stats(&stats, gpu.device()));
  expect(stats.reserved.current == 0,
         readable_size(stats.reserved.current) + " stay reserved after everything was freed");
}

}  // namespace vram::cli
