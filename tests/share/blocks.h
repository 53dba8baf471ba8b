// Blocks that are stamped with their owner, and shown to the simulator's judge.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <map>
#include <string>

namespace tenant {

inline constexpr uint64_t kMiB = uint64_t{1} << 20;

// Ends the process at once, which the tests take as a failure.
void require(bool holds, const std::string& what);
void require_ok(int result, const char* call);
#define MUST(call) tenant::require_ok((call), #call)

// Makes the primary context current.
void enter_context();
uint64_t reserved_bytes();

// For one thread, whose context must be current.
class Blocks {
 public:
  // Stamps need the simulator's bytes:on.
  explicit Blocks(bool is_stamped);

  CUstream stream() const { return stream_; }
  size_t count() const { return blocks_.size(); }
  uint64_t live_bytes() const;

  // Its number, or 0 if there is no memory. Leaves work on it queued.
  uint64_t allocate(uint64_t bytes, uint32_t flags = 0);
  // With `is_unordered`, it stays pending until the whole context has finished its work.
  void free(uint64_t number, bool is_unordered = false);
  uint64_t number_at(size_t index) const;
  void check() const;

 private:
  struct Block {
    void* pointer;
    uint64_t bytes;
    uint64_t judged;
  };
  void check(const Block& block) const;

  const bool is_stamped_;
  CUstream stream_ = nullptr;
  std::map<uint64_t, Block> blocks_;
};

}  // namespace tenant
