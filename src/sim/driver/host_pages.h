#pragma once

#include "sim/driver/free_ranges.h"
#include "sim/driver/range_map.h"

namespace vramsim {

// Device addresses, and the host memory behind them. All device bytes live in one sparse file in
// memory, so that they can be mapped twice and by other processes. With `real` off, addresses lie
// outside the host's range and nothing is behind them.
class HostPages {
 public:
  explicit HostPages(bool real);
  ~HostPages();
  HostPages(const HostPages&) = delete;
  HostPages& operator=(const HostPages&) = delete;

  // Returns 0 when out of addresses.
  Address reserve(uint64_t size, uint64_t alignment, Address hint = 0);
  void unreserve(Range range);

  // The file, or -1 if it cannot be made.
  int file();
  // An offset in the file that has never been used.
  uint64_t new_offset(uint64_t size);
  // Likewise, for bytes that hold junk.
  uint64_t new_bytes(uint64_t size);
  void discard_bytes(uint64_t offset, uint64_t size);

  // Puts the bytes of `fd`, or of our own file for -1, behind `range`, and takes them away.
  bool attach(Range range, int fd, uint64_t offset);
  void detach(Range range);

  // Addresses with new bytes of their own, which may be given back in parts. 0 on failure.
  Address allocate(uint64_t size);
  void deallocate(Range range);

  // Page-locked host memory, which is real in either mode. 0 on failure.
  Address allocate_host(uint64_t size);
  void deallocate_host(Range range);
  // Host memory that stays the program's.
  void borrow_host(Range range) { backing_.assign(range, {true, 0}); }
  void return_host(Range range) { backing_.erase(range); }

  // Whether `address` is one that we hand out, in use or not.
  bool is_device(Address address) const;
  bool backed(Range range) const;
  uint64_t offset_of(Address address) const;
  void fill_with_junk(Range range) const;

 private:
  struct Backing {
    bool present = false;
    uint64_t shift = 0;  // the file offset less the address
    bool operator==(const Backing&) const = default;
  };

  bool grow(uint64_t size);

  bool real_;
  int file_ = -1;
  uint64_t next_offset_ = kPage;
  uint64_t reserved_ = 0;
  FreeRanges spare_;
  RangeMap<Backing> backing_;
  RangeMap<bool> owned_;  // what we have from mmap
};

}  // namespace vramsim
