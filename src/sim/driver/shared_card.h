#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "sim/driver/settings.h"

namespace vramsim {

// What each process holds on devices that several share, in a file that all of them map.
//
// A process writes only its own slot, and a slot counts only while the kernel has its owner's lock
// on it. So nobody ever waits for anybody, and a dead process's memory is free again at once.
// Until join() succeeds, there are no other processes.
class SharedCard {
 public:
  struct Holder {
    pid_t process;
    uint64_t bytes;
  };

  SharedCard() = default;
  ~SharedCard() { leave(); }
  SharedCard(const SharedCard&) = delete;
  SharedCard& operator=(const SharedCard&) = delete;

  // Returns "", or why the card that `settings` names cannot be used.
  std::string join(const Settings& settings);
  void leave();
  // A forked child has its parent's view of the file, and must join for itself.
  bool is_inherited() const;

  // Equal in all processes of one card, and different in all others.
  uint64_t identity() const { return identity_; }

  void publish(int device, uint64_t bytes, bool has_context);
  // The other processes that have a context or memory on the device.
  std::vector<Holder> others(int device) const;
  uint64_t bytes_of_others(int device) const;
  // Makes no system call unless the answer may be yes.
  bool others_exceed(int device, uint64_t bytes) const;

 private:
  struct Table;
  static uint64_t own_identity();

  const char* open_table(const std::string& path);
  const char* take_slot(uint64_t shape);
  // Whether another process has the slot, and which.
  bool is_live(size_t slot, pid_t& process) const;

  int file_ = -1;
  Table* table_ = nullptr;
  size_t slot_ = 0;
  pid_t member_ = 0;
  uint64_t identity_ = own_identity();
};

}  // namespace vramsim
