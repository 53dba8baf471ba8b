// Loads a file of any size to the device through a small pinned buffer. One half of the buffer is
// read from disk while the other is copied, and the host never holds more than those two.
//
//   ./load_file FILE [BUFFER_MIB]

#include <cuda_runtime_api.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <fstream>
#include <string>
#include <vramalloc/buffer.hpp>

#include "../check.h"

namespace {

constexpr int kDevice = 0;

struct Staging {
  unsigned char* memory;
  size_t bytes;
};

void read_exactly(const char* path, int file, unsigned char* to, size_t bytes) {
  while (bytes != 0) {
    const ssize_t got = read(file, to, bytes);
    if (got < 0 && errno == EINTR) continue;
    if (got <= 0) stop(path, got < 0 ? strerror(errno) : "it became shorter while it was read");
    to += got;
    bytes -= got;
  }
}

vramalloc::Buffer load(const char* path, const Staging& staging, cudaStream_t stream) {
  const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  struct stat status {};
  if (file < 0 || fstat(file, &status) != 0) stop(path, strerror(errno));
  if (!S_ISREG(status.st_mode)) stop(path, "it is not a regular file, so its size is unknown");
  posix_fadvise(file, 0, 0, POSIX_FADV_SEQUENTIAL);
  vramalloc::Buffer loaded(status.st_size, kDevice, stream);

  std::array<cudaEvent_t, 2> copied{};
  for (cudaEvent_t& event : copied) {
    CHECK_CUDA(cudaEventCreateWithFlags(&event, cudaEventDisableTiming | cudaEventBlockingSync));
  }
  const size_t half = staging.bytes / 2;
  for (size_t offset = 0, turn = 0; offset < loaded.size(); offset += half, turn ^= 1) {
    const size_t bytes = std::min(half, loaded.size() - offset);
    unsigned char* piece = staging.memory + turn * half;
    // Only this half's last copy must have finished. The other's runs while we read.
    CHECK_CUDA(cudaEventSynchronize(copied[turn]));
    read_exactly(path, file, piece, bytes);
    CHECK_CUDA(
        cudaMemcpyAsync(loaded.as<char>() + offset, piece, bytes, cudaMemcpyHostToDevice, stream));
    CHECK_CUDA(cudaEventRecord(copied[turn], stream));
  }
  CHECK_CUDA(cudaStreamSynchronize(stream));
  for (cudaEvent_t event : copied) CHECK_CUDA(cudaEventDestroy(event));
  close(file);
  return loaded;
}

// Of what the device holds, to compare with the file's.
uint32_t adler32_of(const vramalloc::Buffer& buffer, const Staging& staging, cudaStream_t stream) {
  constexpr uint32_t kModulus = 65521;
  uint32_t low = 1;
  uint32_t high = 0;
  for (size_t offset = 0; offset < buffer.size(); offset += staging.bytes) {
    const size_t bytes = std::min(staging.bytes, buffer.size() - offset);
    CHECK_CUDA(cudaMemcpyAsync(staging.memory, buffer.as<char>() + offset, bytes,
                               cudaMemcpyDeviceToHost, stream));
    CHECK_CUDA(cudaStreamSynchronize(stream));
    for (size_t i = 0; i < bytes; ++i) {
      low = (low + staging.memory[i]) % kModulus;
      high = (high + low) % kModulus;
    }
  }
  return high << 16 | low;
}

double peak_resident_mebibytes() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != "VmHWM:";) {
  }
  double kibibytes = 0;
  status >> kibibytes;
  return kibibytes / 1024;
}

}  // namespace

int main(int argc, char** argv) try {
  const int mebibytes = argc > 2 ? atoi(argv[2]) : 32;
  if (argc < 2 || argc > 3 || mebibytes < 1) stop("usage", "load_file FILE [BUFFER_MIB]");
  cudaStream_t stream = nullptr;
  void* pinned = nullptr;
  const size_t pinned_bytes = static_cast<size_t>(mebibytes) << 20;
  CHECK_CUDA(cudaSetDevice(kDevice));
  CHECK_CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  CHECK_CUDA(cudaMallocHost(&pinned, pinned_bytes));
  {
    const Staging staging{static_cast<unsigned char*>(pinned), pinned_bytes};
    const vramalloc::Buffer loaded = load(argv[1], staging, stream);
    printf("loaded %zu bytes through %d MiB; their Adler-32 on the device is %08x\n", loaded.size(),
           mebibytes, adler32_of(loaded, staging, stream));
  }
  printf("most resident on the host: %.1f MiB\n", peak_resident_mebibytes());
  CHECK_CUDA(cudaFreeHost(pinned));
  CHECK_CUDA(cudaStreamDestroy(stream));
} catch (const vramalloc::Error& error) {
  stop(vram_status_name(error.status()), error.what());
}
