#include "allocator/loan.h"

#include <poll.h>

#include <algorithm>

namespace vram {

bool Loan::borrow(int connection) {
  const std::lock_guard guard(mutex_);
  connections_.reserve(connections_.size() + 1);
  uint32_t state = state_;
  do {
    if ((state & kWithdrawn) != 0) return false;
  } while (!state_.compare_exchange_weak(state, state + 1));
  connections_.push_back(connection);
  return true;
}

void Loan::give_back(int connection) {
  const std::lock_guard guard(mutex_);
  state_ -= std::erase(connections_, connection);
}

void Loan::notice_departures() {
  const auto has_hung_up = [](int connection) {
    pollfd watched{.fd = connection};
    return ::poll(&watched, 1, 0) > 0 && (watched.revents & POLLHUP) != 0;
  };
  std::unique_lock guard(mutex_);
  if (std::none_of(connections_.begin(), connections_.end(), has_hung_up)) return;
  guard.unlock();
  // Sending to one that has hung up ends at once, so this wait is short.
  const std::lock_guard sending_guard(sending_);
  guard.lock();
  state_ -= std::erase_if(connections_, has_hung_up);
}

}  // namespace vram
