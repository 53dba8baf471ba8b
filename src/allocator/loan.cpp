#include "allocator/loan.h"

#include <poll.h>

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
  const std::unique_lock guard(mutex_, std::try_to_lock);
  if (!guard) return;
  state_ -= std::erase_if(connections_, [](int connection) {
    pollfd watched{.fd = connection};
    return ::poll(&watched, 1, 0) > 0 && (watched.revents & POLLHUP) != 0;
  });
}

}  // namespace vram
