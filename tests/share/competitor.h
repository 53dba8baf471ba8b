// A thread that allocates and frees at random, and ends the process if a promise is broken.
#pragma once

#include <atomic>
#include <cstdint>
#include <thread>

namespace tenant {

class Competitor {
 public:
  struct Terms {
    uint64_t seed;
    uint64_t limit;
    uint64_t assured;  // a request that keeps the process within this must succeed
  };

  explicit Competitor(const Terms& terms) : terms_(terms), thread_([this] { run(); }) {}
  // Checks and frees its blocks.
  ~Competitor();
  Competitor(const Competitor&) = delete;
  Competitor& operator=(const Competitor&) = delete;

  uint64_t served() const { return served_; }
  uint64_t refused() const { return refused_; }

 private:
  void run();

  const Terms terms_;
  std::atomic<bool> is_over_{false};
  std::atomic<uint64_t> served_{0};
  std::atomic<uint64_t> refused_{0};
  std::thread thread_;
};

}  // namespace tenant
