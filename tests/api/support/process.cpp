#include "api/support/process.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "api/support/checked.h"

namespace vram::test {
namespace {

// Only turns a hang into a failure, so it is generous.
constexpr int kPatienceSeconds = 120;

}  // namespace

pid_t start_child(const std::function<void()>& body) {
  std::fflush(nullptr);
  const pid_t child = fork();
  require(child >= 0, "fork works");
  if (child > 0) return child;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  alarm(kPatienceSeconds);
  const bool inherited_failure = testing::Test::HasFailure();
  int code = 1;
  try {
    body();
    code = testing::Test::HasFailure() && !inherited_failure ? 1 : 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "in a child: %s\n", error.what());
  }
  std::fflush(nullptr);
  _exit(code);
}

int wait_for(pid_t child) {
  int status = 0;
  require(waitpid(child, &status, 0) == child, "the child can be waited for");
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

int run_in_child(const std::function<void()>& body) { return wait_for(start_child(body)); }

std::string output_of_child(const std::function<void()>& body) {
  const ScratchFolder folder;
  const std::string path = folder.path() + "/output";
  const int code = run_in_child([&] {
    const int file = open(path.c_str(), O_WRONLY | O_CREAT, 0600);
    require(dup2(file, STDOUT_FILENO) >= 0 && dup2(file, STDERR_FILENO) >= 0, "output is caught");
    body();
  });
  std::string output = contents_of(path);
  if (code != 0) fail("the child ended with " + std::to_string(code) + " and said: " + output);
  return output;
}

Pipe::Pipe() { require(pipe(ends_.data()) == 0, "a pipe can be made"); }

Pipe::~Pipe() {
  for (const int end : ends_) close(end);
}

void Pipe::send_bytes(const void* data, size_t bytes) const {
  require(write(ends_[1], data, bytes) == static_cast<ssize_t>(bytes), "a message is sent");
}

void Pipe::receive_bytes(void* data, size_t bytes) const {
  pollfd readable{.fd = ends_[0], .events = POLLIN};
  require(poll(&readable, 1, kPatienceSeconds * 1000 / 4) == 1, "the other process answers");
  require(read(ends_[0], data, bytes) == static_cast<ssize_t>(bytes), "a whole message arrives");
}

ScratchFolder::ScratchFolder() : path_(testing::TempDir() + "vramalloc-test-XXXXXX") {
  require(mkdtemp(path_.data()) != nullptr, "a scratch folder can be made");
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string contents_of(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

size_t open_descriptor_count() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

}  // namespace vram::test
