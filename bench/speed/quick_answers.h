// Keeps the simulator out of the timed loops.
//
// A warm allocator asks the driver small questions: which device, which stream, is this event done.
// The simulator takes a lock for each and spends longer on it than an allocator spends on a
// request, so subtracting its time would leave mostly error, and threads would queue for its lock.
// While no work is queued these calls have fixed answers, so this program gives them itself, in a
// few instructions. It gets between allocator and driver by standing in for dlsym and
// cuGetProcAddress.
#pragma once

#include <cstdint>

#include "replay/gpu.h"

namespace vram::bench::quick_answers {

// Learns the answers from the simulator. Call it before the allocator is made. Without it, as on a
// real device, every call goes to the driver.
void install(const replay::Gpu& gpu);

// While off, the simulator sees and counts every call. Switch only when no other thread is calling.
void turn(bool on);

uint64_t given_to_this_thread();

}  // namespace vram::bench::quick_answers
