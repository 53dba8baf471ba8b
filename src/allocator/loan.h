#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "backend/backend.h"

namespace vram {

// A block that is on offer to other processes. Its memory stays while anyone has borrowed it.
class Loan {
 public:
  Loan(Shareable memory, uint64_t bytes, std::shared_ptr<Context> context)
      : memory_(std::move(memory)), bytes_(bytes), context_(std::move(context)) {}

  const Shareable& memory() const { return memory_; }
  uint64_t bytes() const { return bytes_; }
  Context& context() const { return *context_; }

  // A borrower is known by its connection. Fails once the offer is withdrawn.
  bool borrow(int connection);
  // Before the connection is closed.
  void give_back(int connection);
  // Does so for the borrowers that have hung up, without waiting for whoever serves them to notice.
  void notice_departures();
  // Puts that off, while the memory's handles are being sent.
  std::unique_lock<std::mutex> keep_borrowers() { return std::unique_lock(sending_); }

  void withdraw() { state_ |= kWithdrawn; }
  bool is_withdrawn() const { return (state_ & kWithdrawn) != 0; }
  bool is_borrowed() const { return (state_ & ~kWithdrawn) != 0; }

 private:
  static constexpr uint32_t kWithdrawn = 1U << 31;

  Shareable memory_;
  uint64_t bytes_;
  std::shared_ptr<Context> context_;
  std::atomic<uint32_t> state_{0};  // borrowers, and kWithdrawn
  std::mutex sending_;              // taken before mutex_
  std::mutex mutex_;
  std::vector<int> connections_;
};

}  // namespace vram
