// A peer is a shared library that exports this one function. run.py builds it against the peer's
// own package, so nothing else in the project depends on a peer.
#pragma once

#include <span>

#include "replay/allocator.h"

// The caller owns the result.
extern "C" __attribute__((visibility("default"))) vram::replay::Allocator* make_peer(
    int device, std::span<const vram::replay::Stream> streams);
