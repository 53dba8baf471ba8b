#include "replay/child.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <string_view>
#include <system_error>

#include "replay/errors.h"

namespace vram::replay {
namespace {

// The first byte of the child's reply.
enum Reply : char { kResult, kOutOfMemory, kBadSetting, kUnavailable, kOtherError };

std::string reply_to(const std::function<std::string()>& work) {
  const auto reply = [](Reply kind, const std::string& text) {
    return static_cast<char>(kind) + text;
  };
  try {
    return reply(kResult, work());
  } catch (const OutOfMemory& error) {
    return reply(kOutOfMemory, error.what());
  } catch (const BadSetting& error) {
    return reply(kBadSetting, error.what());
  } catch (const Unavailable& error) {
    return reply(kUnavailable, error.what());
  } catch (const std::exception& error) {
    return reply(kOtherError, error.what());
  } catch (...) {
    return reply(kOtherError, "an exception of unknown type");
  }
}

[[noreturn]] void be_child(const std::function<std::string()>& work, int pipe, pid_t parent) {
  // An orphan would go on holding a device's memory.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(1);
  const std::string reply = reply_to(work);
  for (std::string_view rest = reply; !rest.empty();) {
    const ssize_t count = TEMP_FAILURE_RETRY(write(pipe, rest.data(), rest.size()));
    if (count < 0) _exit(1);
    rest.remove_prefix(static_cast<size_t>(count));
  }
  std::fflush(nullptr);
  _exit(0);  // the exit handlers are the parent's
}

std::string read_to_end(int pipe) {
  std::string bytes;
  std::array<char, 4096> buffer{};
  for (;;) {
    const ssize_t count = TEMP_FAILURE_RETRY(read(pipe, buffer.data(), buffer.size()));
    if (count <= 0) return bytes;
    bytes.append(buffer.data(), static_cast<size_t>(count));
  }
}

std::string result_of(const std::string& reply, int status) {
  if (WIFSIGNALED(status)) {
    throw std::runtime_error("the run's process was ended by signal " +
                             std::to_string(WTERMSIG(status)) + " (" + strsignal(WTERMSIG(status)) +
                             ")");
  }
  if (status != 0 || reply.empty()) {
    throw std::runtime_error("the run's process exited early, with status " +
                             std::to_string(WEXITSTATUS(status)));
  }
  std::string text = reply.substr(1);
  switch (reply.front()) {
    case kResult:
      return text;
    case kOutOfMemory:
      throw OutOfMemory(text);
    case kBadSetting:
      throw BadSetting(text);
    case kUnavailable:
      throw Unavailable(text);
    default:
      throw std::runtime_error(text);
  }
}

}  // namespace

std::string bytes_from_child(const std::function<std::string()>& work) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot make a pipe");
  }
  const auto [read_end, write_end] = ends;
  std::fflush(nullptr);  // or both processes would write what is buffered
  const pid_t parent = getpid();
  const pid_t child = fork();
  const int fork_error = errno;
  if (child == 0) be_child(work, write_end, parent);
  close(write_end);
  const std::string reply = read_to_end(read_end);
  close(read_end);
  if (child < 0) throw std::system_error(fork_error, std::generic_category(), "cannot fork");
  int status = 0;
  TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
  return result_of(reply, status);
}

}  // namespace vram::replay
