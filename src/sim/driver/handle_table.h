#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <new>
#include <vector>

#include "sim/driver/range.h"

namespace vramsim {

struct Slot {
  std::atomic<uint64_t> handle{0};  // 0 while unused
  uint32_t index = 0;
  uint32_t generation = 0;
};

enum class HandleKind : uint64_t { kContext = 1, kStream, kEvent, kPool, kGraph, kExec, kObject };

// Objects named by opaque handles. A handle is a number, never a pointer, so any value can be
// looked up safely, and without the lock. Slots are reused, and are not cleared.
template <typename Object, typename Handle, HandleKind kKind>
class HandleTable {
 public:
  HandleTable() = default;
  HandleTable(const HandleTable&) = delete;
  HandleTable& operator=(const HandleTable&) = delete;
  ~HandleTable() {
    for (auto& chunk : chunks_) delete[] chunk.load();
  }

  Object* find(Handle handle) const {
    const uint64_t value = address_of(handle);
    const uint64_t index = (value >> kIndexShift) % (kChunks * kChunkSize);
    Object* const chunk = chunks_[index / kChunkSize].load(std::memory_order_acquire);
    if (chunk == nullptr || value == 0) return nullptr;
    Object& object = chunk[index % kChunkSize];
    return object.handle.load(std::memory_order_acquire) == value ? &object : nullptr;
  }

  Object& add() {
    Object& object = unused_slot();
    // The handles of contexts and streams come back at once. For the rest, it is worth more that
    // any use of a dead one is noticed.
    if (kKind > HandleKind::kStream) object.generation = (object.generation + 1) % kGenerations;
    object.handle.store(address_of(handle_of(object)), std::memory_order_release);
    return object;
  }

  void remove(Object& object) {
    object.handle.store(0, std::memory_order_release);
    unused_.push_back(&object);
  }

  // For an object that has been removed, the handle that it had.
  static Handle handle_of(const Object& object) {
    return static_cast<Handle>(pointer_to(static_cast<uint64_t>(kKind) << kKindShift |
                                          uint64_t{object.generation} << kGenerationShift |
                                          uint64_t{object.index} << kIndexShift));
  }

  template <typename Visit>
  void for_each(Visit visit) {
    for (uint32_t i = 0; i < size_; ++i) {
      Object& object = chunks_[i / kChunkSize].load()[i % kChunkSize];
      if (object.handle.load(std::memory_order_relaxed) != 0) visit(object);
    }
  }

 private:
  static constexpr uint64_t kChunks = 4096;
  static constexpr uint64_t kChunkSize = 256;
  static constexpr uint32_t kGenerations = 1 << 20;
  static constexpr int kIndexShift = 4;
  static constexpr int kGenerationShift = 24;
  static constexpr int kKindShift = 44;

  Object& unused_slot() {
    if (!unused_.empty()) {
      Object* const object = unused_.back();
      unused_.pop_back();
      return *object;
    }
    if (size_ == kChunks * kChunkSize) throw std::bad_alloc();
    auto& chunk = chunks_[size_ / kChunkSize];
    if (size_ % kChunkSize == 0) chunk.store(new Object[kChunkSize], std::memory_order_release);
    Object& object = chunk.load()[size_ % kChunkSize];
    object.index = size_++;
    return object;
  }

  std::array<std::atomic<Object*>, kChunks> chunks_{};
  std::vector<Object*> unused_;
  uint32_t size_ = 0;
};

}  // namespace vramsim
