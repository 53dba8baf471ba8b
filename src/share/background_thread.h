#pragma once

#include <absl/cleanup/cleanup.h>
#include <pthread.h>

#include <csignal>
#include <thread>
#include <utility>

namespace vram {

// Starts a detached thread that blocks every signal: the program's are for its own threads.
template <typename Body>
void start_background_thread(const char* name, Body body) {
  sigset_t all{};
  sigset_t before{};
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const absl::Cleanup restore = [&] { pthread_sigmask(SIG_SETMASK, &before, nullptr); };
  std::thread thread(std::move(body));
  pthread_setname_np(thread.native_handle(), name);
  thread.detach();
}

}  // namespace vram
