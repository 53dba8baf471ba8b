#include "cli/top/terminal.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <iostream>
#include <system_error>

namespace vram::cli::top {
namespace {

// The alternate screen, with no cursor and no wrapping at the margin.
constexpr const char* kEnter = "\x1b[?1049h\x1b[?25l\x1b[?7l";
constexpr const char* kLeave = "\x1b[?7h\x1b[?25h\x1b[?1049l";
constexpr Size kUsualSize = {80, 24};

sigset_t terminal_signals() {
  sigset_t set{};
  sigemptyset(&set);
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGWINCH}) {
    sigaddset(&set, number);
  }
  return set;
}

}  // namespace

std::optional<Size> terminal_size() {
  winsize size{};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0) return std::nullopt;
  return size.ws_col != 0 && size.ws_row != 0 ? Size{size.ws_col, size.ws_row} : kUsualSize;
}

void block_terminal_signals() {
  const sigset_t set = terminal_signals();
  pthread_sigmask(SIG_BLOCK, &set, nullptr);
}

Terminal::Terminal() {
  const sigset_t set = terminal_signals();
  signals_ = signalfd(-1, &set, SFD_CLOEXEC);
  if (signals_ < 0) throw std::system_error(errno, std::generic_category(), "cannot await signals");
  take();
}

Terminal::~Terminal() {
  give_back();
  close(signals_);
}

void Terminal::take() {
  termios modes{};
  if (tcgetattr(STDIN_FILENO, &modes) == 0) {
    found_ = modes;
    modes.c_lflag &= ~(ICANON | ECHO);
    modes.c_cc[VMIN] = 1;
    tcsetattr(STDIN_FILENO, TCSANOW, &modes);
  }
  std::cout << kEnter << std::flush;
}

void Terminal::give_back() {
  std::cout << kLeave << std::flush;
  if (found_) tcsetattr(STDIN_FILENO, TCSANOW, &*found_);
}

// Each line is erased just before it is written, so that nothing flickers.
void Terminal::draw(const Lines& lines) {
  std::string frame;
  for (size_t row = 0; row < lines.size(); ++row) {
    frame += "\x1b[" + std::to_string(row + 1) + "H\x1b[2K" + lines[row];
  }
  std::cout << frame << std::flush;
}

Terminal::Event Terminal::wait(std::chrono::steady_clock::time_point deadline) {
  for (;;) {
    const auto left =
        std::chrono::ceil<std::chrono::milliseconds>(deadline - std::chrono::steady_clock::now());
    std::array<pollfd, 2> watched = {{{signals_, POLLIN}, {found_ ? STDIN_FILENO : -1, POLLIN}}};
    const int ready = poll(watched.data(), watched.size(), std::max<int>(0, left.count()));
    if (ready == 0) return Event::kTimeIsUp;
    if (watched[0].revents != 0) return on_signal();
    if (watched[1].revents == 0) continue;
    char key = 0;
    if (read(STDIN_FILENO, &key, 1) != 1 || key == 'q' || key == 'Q') return Event::kQuit;
  }
}

Terminal::Event Terminal::on_signal() {
  signalfd_siginfo signal{};
  if (read(signals_, &signal, sizeof signal) != sizeof signal) return Event::kQuit;
  if (signal.ssi_signo == SIGWINCH) return Event::kRedraw;
  if (signal.ssi_signo != SIGTSTP) return Event::kQuit;
  give_back();
  raise(SIGSTOP);
  take();
  return Event::kTimeIsUp;
}

}  // namespace vram::cli::top
