// Streams whose handles the program lets us keep.
#pragma once

#include "allocator/stream.h"

namespace vram {

Stream* register_stream(int device, CUstream handle);
void unregister_stream(Stream* stream);

}  // namespace vram
