// Getting other processes to give back idle memory. A context of the device must be current.
#pragma once

#include "share/member.h"

namespace vram::card {

// For a request that found no memory, as Listeners::ask_other_processes.
bool ask_for_memory(Member& member, uint64_t bytes, int round);

// Has the others give back the cache that lies in anyone's guarantee, since their warm calls could
// make it live without looking.
void clear_guarantees(Member& member);

}  // namespace vram::card
