// Two processes take turns at three quarters of one card. Each keeps what it frees in its cache and
// then sleeps, so the second fails unless they share:
//
//   ./take_turns [ROUNDS]
//   VRAMALLOC_CONF=share:on ./take_turns [ROUNDS]

#include <cuda_runtime_api.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>
#include <vramalloc/vramalloc.h>

#include <algorithm>
#include <chrono>
#include <vector>

#include "../check.h"

namespace {

constexpr int kDevice = 0;
constexpr int kOutOfMemory = 3;

void pass_turn(int other) { send(other, "!", 1, MSG_NOSIGNAL); }

// False if the other process has ended.
bool await_turn(int other) {
  char baton = 0;
  return recv(other, &baton, 1, 0) == 1;
}

int take_turns(const char* name, int other, bool begins, int rounds) {
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  CHECK_CUDA(cudaSetDevice(kDevice));
  CHECK_CUDA(cudaMemGetInfo(&free_bytes, &total_bytes));
  const size_t peak = total_bytes / 4 * 3;

  std::vector<double> waits;
  for (int round = 1; round <= rounds; ++round) {
    if (!(begins && round == 1) && !await_turn(other)) return 0;
    void* block = nullptr;
    const auto start = std::chrono::steady_clock::now();
    if (vram_alloc(&block, peak, kDevice, nullptr) != VRAM_OK) {
      printf("the %s process fails in round %d: %s\n", name, round, vram_last_error());
      return kOutOfMemory;
    }
    const std::chrono::duration<double, std::milli> wait = std::chrono::steady_clock::now() - start;
    waits.push_back(wait.count());
    CHECK_CUDA(cudaMemsetAsync(block, round, peak, nullptr));
    CHECK_CUDA(cudaStreamSynchronize(nullptr));
    CHECK_VRAM(vram_free(block, nullptr));
    pass_turn(other);
  }
  if (begins) await_turn(other);  // the other's last turn needs our cache too

  std::sort(waits.begin(), waits.end());
  printf(
      "the %s process peaked at %.2f GiB %d times, and waited %.1f ms (median), %.1f ms (worst)\n",
      name, static_cast<double>(peak) / (1 << 30), rounds, waits[waits.size() / 2], waits.back());
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  const int rounds = argc > 1 ? atoi(argv[1]) : 100;
  if (rounds < 1 || argc > 2) stop("usage", "take_turns [ROUNDS]");
  int ends[2];
  CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
  const pid_t second = fork();  // before CUDA starts, or the child could not use it
  CHECK(second >= 0);
  close(ends[second == 0 ? 0 : 1]);
  if (second == 0) return take_turns("second", ends[1], false, rounds);

  const int code = take_turns("first", ends[0], true, rounds);
  close(ends[0]);
  int status = 0;
  CHECK(waitpid(second, &status, 0) == second && WIFEXITED(status));
  return std::max(code, WEXITSTATUS(status));
}
