#pragma once

#include <cstdint>

#include "share/ipc_protocol.h"

namespace vram::ipc {

struct ImportedBlock {
  uint64_t address;
  uint64_t bytes;
};

// While it is held, the exporter does not reuse the block. That takes a socket on each side.
ImportedBlock import_block(const Ticket& ticket, int device, bool is_held);

// Waits for the stream, unmaps the block and lets its exporter have it back.
void close_import(uint64_t address, CUstream stream);

}  // namespace vram::ipc
