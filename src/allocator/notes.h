// What few blocks need beyond their node. A block with notes is freed off the warm path.
#pragma once

#include <absl/container/inlined_vector.h>

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "allocator/capture_state.h"
#include "allocator/loan.h"
#include "allocator/stream.h"

namespace vram {

struct Use {
  StreamHandle handle;
  std::shared_ptr<Context> context;

  bool operator==(const Use&) const = default;
};

struct Notes {
  absl::InlinedVector<Use, 1> uses;
  absl::InlinedVector<Wait, 2> waits;
  std::vector<std::shared_ptr<Capture>> graphs;  // that may touch it, other than through `home`
  std::shared_ptr<PrivatePool> home;             // where it goes when it is freed
  std::shared_ptr<Capture> born_in;
  uint64_t lane = 0;  // the one that allocated it
  std::shared_ptr<Loan> loan;
  uint64_t guard_bytes = 0;
  bool is_solitary = false;
  bool is_stable = false;

  bool has_use(const Use& use) const {
    return std::find(uses.begin(), uses.end(), use) != uses.end();
  }
  void add_use(Use use) {
    if (!has_use(use)) uses.push_back(std::move(use));
  }
};

// Whether others know the block's physical pages, so that a pause must not take them.
inline bool is_left_alone(const Notes* notes) {
  return notes != nullptr && (notes->is_stable || notes->is_solitary || notes->loan);
}

// A freed block that no pool can have yet.
struct Hold {
  Block* block = nullptr;
  Notes notes;
  std::shared_ptr<Stream> freed_on;    // or null
  std::shared_ptr<Capture> until_end;  // or null
  bool is_delayed = false;             // by the delay_reuse option
};

// The cache's lock guards it, and references into it last only while that is held.
class NoteTable {
 public:
  // Of a live block.
  Notes& of(Block* block) {
    if (block->live.notes == 0) {
      if (vacant_.empty()) {
        notes_.emplace_back();
        vacant_.reserve(notes_.capacity());
        vacant_.push_back(static_cast<uint32_t>(notes_.size()));
      }
      block->live.notes = vacant_.back();
      vacant_.pop_back();
    }
    return notes_[block->live.notes - 1];
  }

  const Notes* find(const Block* block) const {
    return block->live.notes != 0 ? &notes_[block->live.notes - 1] : nullptr;
  }

  void erase(Block* block) {
    if (block->live.notes == 0) return;
    notes_[block->live.notes - 1] = {};
    vacant_.push_back(std::exchange(block->live.notes, 0));
  }

  // Vacant ones too, which are empty.
  std::vector<Notes>& all() { return notes_; }

 private:
  std::vector<Notes> notes_;
  std::vector<uint32_t> vacant_;
};

}  // namespace vram
