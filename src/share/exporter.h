#pragma once

#include <cstdint>

#include "share/ipc_protocol.h"

namespace vram::ipc {

// Offers the live block at `address`. The first call starts the thread that answers importers.
Ticket export_block(uint64_t address);

}  // namespace vram::ipc
