#pragma once

namespace vram::preload {

// Our function of this exported name, or null.
void* hook_for_symbol(const char* symbol);

}  // namespace vram::preload
