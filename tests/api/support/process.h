// Other processes, for tests that need a fresh start, an exit or a second user of the GPU.
#pragma once

#include <sys/types.h>

#include <array>
#include <functional>
#include <string>

namespace vram::test {

// Runs `body` in a forked child. The child exits with 0 unless the body throws or an expectation
// fails, and is killed if it hangs or its parent dies.
pid_t start_child(const std::function<void()>& body);
// The exit code, or 128 plus the signal.
int wait_for(pid_t child);
int run_in_child(const std::function<void()>& body);

// What a child wrote to standard output and standard error. It must exit with 0.
std::string output_of_child(const std::function<void()>& body);

// Carries plain values one way between processes. Make it before forking.
class Pipe {
 public:
  Pipe();
  ~Pipe();
  Pipe(const Pipe&) = delete;
  Pipe& operator=(const Pipe&) = delete;

  template <typename T>
  void send(const T& value) const {
    send_bytes(&value, sizeof(value));
  }
  template <typename T>
  [[nodiscard]] T receive() const {
    T value{};
    receive_bytes(&value, sizeof(value));
    return value;
  }
  void signal() const { send('!'); }
  void await() const { static_cast<void>(receive<char>()); }

 private:
  void send_bytes(const void* data, size_t bytes) const;
  void receive_bytes(void* data, size_t bytes) const;

  std::array<int, 2> ends_{};
};

// A folder that goes, with its contents, when this does.
class ScratchFolder {
 public:
  ScratchFolder();
  ~ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  [[nodiscard]] const std::string& path() const { return path_; }

 private:
  std::string path_;
};

std::string contents_of(const std::string& path);
size_t open_descriptor_count();

}  // namespace vram::test
