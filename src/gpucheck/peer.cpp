#include "gpucheck/peer.h"

#include <sys/wait.h>
#include <unistd.h>

namespace vram::gpucheck {

void Peer::wait() const {
  int status = -1;
  expect(waitpid(process, &status, 0) == process && status == 0, "the peer failed");
}

Peer start_peer(void (*run)(int socket)) {
  int ends[2];
  expect(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0, "no socket pair could be made");
  const pid_t process = fork();
  expect(process >= 0, "no process could be started");
  close(ends[process == 0 ? 0 : 1]);
  if (process > 0) return {ends[0], process};
  try {
    run(ends[1]);
  } catch (const std::exception& error) {
    record_text("peer_failure", error.what());
    _exit(1);
  }
  _exit(0);
}

}  // namespace vram::gpucheck
