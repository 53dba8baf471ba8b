// Takes a seat at each card that the process uses with share:on, and keeps its budget current. The
// allocator's listeners do all of that.
#pragma once

namespace vram::card {

// From the return of a call with true until the matching one with false, the answering threads make
// no driver call.
void hold_answers(bool is_held);

}  // namespace vram::card
