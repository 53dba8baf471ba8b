// What an exporter and an importer say to each other.
//
// The importer connects and sends its Ticket. The exporter answers with an Offer, then one Piece
// and its descriptor per physical handle. The connection stays open for as long as the block is
// mapped: when it closes, by the importer's wish or death, the exporter may reuse the memory.
#pragma once

#include <cuda.h>

#include <array>
#include <cstdint>
#include <string>

#include "base/format.h"

namespace vram::ipc {

inline constexpr uint32_t kMagic = 0x43504956;  // "VIPC"
inline constexpr uint32_t kVersion = 1;

using Secret = std::array<uint64_t, 2>;

// The content of a vram_ipc_handle.
struct Ticket {
  uint32_t magic = kMagic;
  uint32_t version = kVersion;
  uint64_t exporter = 0;  // random, since process ids repeat and differ between containers
  Secret block{};         // random, so that only those who were given the ticket can use it

  std::string socket_name() const { return formatted("vramalloc-ipc-{:016x}", exporter); }
};

enum class Answer : uint32_t { kFreed, kHandles, kLegacy };

struct Offer {
  Answer answer = Answer::kFreed;
  uint32_t pieces = 0;
  uint64_t mapped_bytes = 0;  // of all pieces
  uint64_t offset = 0;
  uint64_t bytes = 0;
  CUipcMemHandle legacy{};
};

struct Piece {
  uint64_t size = 0;
  int64_t failure = CUDA_SUCCESS;  // why no descriptor comes with it
};

}  // namespace vram::ipc
