// The terminal while `top` has all of it. It is left as it was found, also by Ctrl-C and Ctrl-Z.
#pragma once

#include <termios.h>

#include <chrono>
#include <optional>

#include "cli/top/screen.h"

namespace vram::cli::top {

struct Size {
  size_t columns;
  size_t rows;
};

// Empty if standard output is no terminal.
std::optional<Size> terminal_size();

// Before any thread starts, so that the signals that Terminal waits for reach no other.
void block_terminal_signals();

class Terminal {
 public:
  enum class Event : uint8_t { kTimeIsUp, kRedraw, kQuit };

  Terminal();
  ~Terminal();
  Terminal(const Terminal&) = delete;
  Terminal& operator=(const Terminal&) = delete;

  static void draw(const Lines& lines);
  Event wait(std::chrono::steady_clock::time_point deadline);

 private:
  void take();
  void give_back();
  Event on_signal();

  int signals_;
  std::optional<termios> found_;  // empty if we read no keys
};

}  // namespace vram::cli::top
