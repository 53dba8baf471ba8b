#include "soak/worker.h"

namespace vram::test {
namespace {

// Together the threads then want a little more than the limit allows.
constexpr size_t kMostHeld = 72;

void touch(const SoakBlock& block, const Stream& stream) {
  vramsim_block_access(block.judged, stream.raw);
}

}  // namespace

SoakWorker::SoakWorker(int index, SoakCommons& commons)
    : index_(index), commons_(commons), choices_(index) {}

void SoakWorker::run(uint64_t operations) {
  const uint64_t goal = operations_ + operations;
  while (operations_ < goal) step();
}

void SoakWorker::free_everything() {
  while (!held_.empty()) free_block();
  while (!commons_.handed_on.empty()) free_a_block_of_another_thread();
}

void SoakWorker::step() {
  vramsim_tick(1);
  const size_t rare = choices_.below(4096);
  if (rare < 4) {
    use_a_short_lived_stream(rare == 0);
  } else if (rare == 4) {
    const vram_status status = vram_trim(static_cast<int>(choices_.below(kSoakDevices)), 32 * kMiB);
    if (status != VRAM_ERROR_CAPTURE) ok(status);
  } else if (rare < 128) {
    free_a_block_of_another_thread();
  } else if (choices_.below(2 * kMostHeld) >= held_.size() && held_.size() < kMostHeld) {
    allocate_block();
  } else {
    free_block();
  }
}

const Stream& SoakWorker::stream_of(size_t thread, int device) {
  return commons_.streams[static_cast<size_t>(device) * kSoakThreads + thread];
}

size_t SoakWorker::choose_size() {
  if (choices_.one_in(2)) return 1 + choices_.below(choices_.one_in(4) ? kMiB : 16 * kKiB);
  return kMiB + choices_.below(choices_.one_in(32) ? 32 * kMiB : 4 * kMiB);
}

std::optional<SoakBlock> SoakWorker::try_allocate_on(const Stream& stream, uint32_t flags) {
  ++operations_;
  const vram_request request = request_for(choose_size(), stream, flags);
  void* ptr = nullptr;
  const vram_status status = vram_alloc_with(&ptr, &request);
  if (status == VRAM_ERROR_OUT_OF_MEMORY) return std::nullopt;
  ok(status);
  const SoakBlock block{ptr, vramsim_block_begin(ptr, request.bytes), &stream};
  touch(block, stream);
  return block;
}

void SoakWorker::allocate_block() {
  const Stream& stream = stream_of(index_, static_cast<int>(choices_.below(kSoakDevices)));
  const size_t kind = choices_.below(512);
  const uint32_t flags = kind == 0 ? VRAM_ALLOC_STABLE : kind < 8 ? VRAM_ALLOC_UNORDERED : 0;
  if (const std::optional<SoakBlock> block = try_allocate_on(stream, flags)) {
    held_.push_back(*block);
  } else {
    for (int i = 0; i < 8 && !held_.empty(); ++i) free_block();
  }
}

void SoakWorker::free_on(const SoakBlock& block, const Stream& stream) {
  ++operations_;
  touch(block, stream);
  vramsim_block_end(block.judged);
  ok(stream.registered != nullptr ? vram_free_on(block.ptr, stream.registered)
                                  : vram_free(block.ptr, stream.raw));
}

void SoakWorker::free_block() {
  std::swap(choices_.among(held_), held_.back());
  const SoakBlock block = held_.back();
  held_.pop_back();
  const size_t way = choices_.below(128);
  if (way == 0) {
    ++operations_;
    touch(block, *block.home);
    vramsim_block_end(block.judged);
    ok(vram_free_unordered(block.ptr));
    return;
  }
  if (way < 5) {
    const std::lock_guard lock(commons_.mutex);
    if (commons_.handed_on.size() < kSoakThreads) {
      commons_.handed_on.push_back(block);
      return;
    }
  } else if (way < 16) {
    const Stream& borrower = stream_of(choices_.below(kSoakThreads), block.home->device);
    ok(vram_record_use(block.ptr, borrower.raw));
    touch(block, borrower);
  }
  free_on(block, *block.home);
}

void SoakWorker::free_a_block_of_another_thread() {
  std::unique_lock lock(commons_.mutex);
  if (commons_.handed_on.empty()) return;
  const SoakBlock block = commons_.handed_on.back();
  commons_.handed_on.pop_back();
  lock.unlock();
  const Stream& own = stream_of(index_, block.home->device);
  order(*block.home, own);
  free_on(block, own);
}

void SoakWorker::use_a_short_lived_stream(bool for_a_graph) {
  const int device = static_cast<int>(choices_.below(kSoakDevices));
  const Stream stream = for_a_graph ? registered_stream(device) : raw_stream(device);
  if (for_a_graph) begin_capture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  for (int i = 0; i < 4; ++i) {
    if (const std::optional<SoakBlock> block = try_allocate_on(stream)) free_on(*block, stream);
  }
  if (for_a_graph) {
    CUgraphExec executable = end_capture_as_executable(stream);
    launch(executable, stream);
    ok(cuGraphExecDestroy(executable));
  }
  destroy(stream);
}

}  // namespace vram::test
