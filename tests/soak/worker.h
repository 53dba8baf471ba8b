// One thread of the soak test. It allocates on its own stream of each device, lends blocks to the
// other threads' streams and hands some on for them to free.
#pragma once

#include <mutex>
#include <vector>

#include "api/model/choices.h"
#include "api/support/blocks.h"

namespace vram::test {

inline constexpr int kSoakThreads = 8;
inline constexpr int kSoakDevices = 2;
inline constexpr size_t kSoakLimit = 512 * kMiB;

struct SoakBlock {
  void* ptr;
  uint64_t judged;
  const Stream* home;
};

// What the threads share.
struct SoakCommons {
  std::vector<Stream> streams;  // kSoakThreads for each device in turn
  std::mutex mutex;
  std::vector<SoakBlock> handed_on;
};

class SoakWorker {
 public:
  SoakWorker(int index, SoakCommons& commons);

  // An operation is one allocation or one free.
  void run(uint64_t operations);
  void free_everything();

 private:
  void step();
  void allocate_block();
  void free_block();
  void free_on(const SoakBlock& block, const Stream& stream);
  void free_a_block_of_another_thread();
  void use_a_short_lived_stream(bool for_a_graph);
  std::optional<SoakBlock> try_allocate_on(const Stream& stream, uint32_t flags = 0);
  const Stream& stream_of(size_t thread, int device);
  size_t choose_size();

  int index_;
  SoakCommons& commons_;
  Choices choices_;
  std::vector<SoakBlock> held_;
  uint64_t operations_ = 0;
};

}  // namespace vram::test
