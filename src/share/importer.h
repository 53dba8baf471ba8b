#pragma once

#include <cstdint>

#include "share/ipc_protocol.h"

namespace vram::ipc {

struct ImportedBlock {
  uint64_t address;
  uint64_t bytes;
};

ImportedBlock import_block(const Ticket& ticket, int device);

// Waits for the stream, unmaps the block and lets its exporter have it back.
void close_import(uint64_t address, CUstream stream);

}  // namespace vram::ipc
