#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <vector>

#include "scenario.h"

namespace {

constexpr size_t kSharedBytes = 40'000;

bool holds_only(const void* block, char value) {
  std::vector<char> bytes(kSharedBytes);
  OK(cudaMemcpy(bytes.data(), block, kSharedBytes, cudaMemcpyDeviceToHost));
  return std::ranges::count(bytes, value) == kSharedBytes;
}

[[noreturn]] void import_and_answer(int socket) {
  cudaIpcMemHandle_t handle{};
  REQUIRE(read(socket, &handle, sizeof handle) == sizeof handle);
  void* block = nullptr;
  OK(cudaIpcOpenMemHandle(&block, handle, cudaIpcMemLazyEnablePeerAccess));
  REQUIRE(holds_only(block, 2));
  OK(cudaMemset(block, 7, kSharedBytes));
  OK(cudaDeviceSynchronize());
  OK(cudaIpcCloseMemHandle(block));
  _exit(0);
}

}  // namespace

SCENARIO(share_by_legacy_ipc) {
  std::array<int, 2> sockets{};
  OK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets.data()));
  if (fork() == 0) {
    close(sockets[0]);
    import_and_answer(sockets[1]);
  }
  OK(cudaFree(allocate(kSharedBytes + 5000)));
  std::array<char*, 3> blocks{};
  for (int i = 0; i < 3; ++i) {
    blocks[i] = allocate(kSharedBytes);
    OK(cudaMemset(blocks[i], i + 1, kSharedBytes));
    CUdeviceptr base = 0;
    size_t size = 0;
    OK(cuMemGetAddressRange(&base, &size, address_of(blocks[i] + 100)));
    REQUIRE(base == address_of(blocks[i]) && size >= kSharedBytes);
  }
  OK(cudaDeviceSynchronize());
  cudaIpcMemHandle_t handle{};
  OK(cudaIpcGetMemHandle(&handle, blocks[1]));
  REQUIRE(write(sockets[0], &handle, sizeof handle) == sizeof handle);
  int status = -1;
  wait(&status);
  REQUIRE(status == 0);
  REQUIRE(holds_only(blocks[0], 1) && holds_only(blocks[1], 7) && holds_only(blocks[2], 3));

  const uint64_t frees = vramsim_call_count("cuMemFree");
  OK(cudaFree(blocks[0]));
  REQUIRE(vramsim_call_count("cuMemFree") == frees);
  REQUIRE(cudaIpcGetMemHandle(&handle, blocks[0]) == cudaErrorInvalidValue);
  OK(cudaFree(blocks[1]));
  REQUIRE(vramsim_call_count("cuMemFree") == frees + 1);
}

SCENARIO(export_a_second_block) {
  allocate(kSharedBytes);
  cudaIpcMemHandle_t handle{};
  show("export", cudaIpcGetMemHandle(&handle, allocate(kSharedBytes)));
}

SCENARIO(free_under_a_peers_work) {
  char* const before = allocate(4 * kMiB);
  OK(cudaSetDevice(1));
  cudaStream_t peers = non_blocking_stream();
  OK(cudaDeviceEnablePeerAccess(0, 0));
  REQUIRE(cudaDeviceEnablePeerAccess(0, 0) == cudaErrorPeerAccessAlreadyEnabled);
  OK(cudaSetDevice(0));
  for (char* block : {before, allocate(64 * kMiB)}) {
    use_for_the_last_time(block, 4 * kMiB, peers);
    OK(cudaFree(block));
    use_for_the_last_time(allocate(4 * kMiB), 4 * kMiB, nullptr);
  }
}

SCENARIO(free_under_a_copy_to_another_device) {
  char* const source = allocate(kSharedBytes);
  OK(cudaMemset(source, 5, kSharedBytes));
  OK(cudaDeviceSynchronize());
  OK(cudaSetDevice(1));
  char* const target = allocate(kSharedBytes);
  cudaStream_t stream = non_blocking_stream();
  if (variant() == "peer") OK(cudaMemcpyPeerAsync(target, 1, source, 0, kSharedBytes, stream));
  if (variant() == "unified")
    OK(cudaMemcpyAsync(target, source, kSharedBytes, cudaMemcpyDefault, stream));
  if (variant() == "driver") OK(cuMemcpyDtoD(address_of(target), address_of(source), kSharedBytes));
  if (variant() == "rows") {
    OK(cudaMemcpy2DAsync(target, 400, source, 400, 400, kSharedBytes / 400, cudaMemcpyDefault,
                         stream));
  }
  OK(cudaFree(source));
  OK(cudaSetDevice(0));
  OK(cudaMemset(allocate(kSharedBytes), 6, kSharedBytes));
  OK(cudaDeviceSynchronize());
  OK(cudaSetDevice(1));
  OK(cudaDeviceSynchronize());
  REQUIRE(holds_only(target, 5));
}
