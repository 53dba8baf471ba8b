// A second process for a check, and messages between the two.
#pragma once

#include <sys/socket.h>
#include <sys/types.h>

#include "gpucheck/check.h"

namespace vram::gpucheck {

struct Peer {
  int socket;
  pid_t process;

  // Fails the check if the peer's part failed.
  void wait() const;
};

// Forks, so it comes before any use of CUDA.
Peer start_peer(void (*run)(int socket));

template <typename T>
void tell(int socket, const T& value) {
  expect(send(socket, &value, sizeof value, MSG_NOSIGNAL) == sizeof value, "the peer has gone");
}

template <typename T>
T hear(int socket) {
  T value{};
  expect(recv(socket, &value, sizeof value, 0) == sizeof value, "the peer has gone");
  return value;
}

}  // namespace vram::gpucheck
