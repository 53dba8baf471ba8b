#pragma once

namespace vram::preload {

// dlsym as it would be without us. A plain call of dlsym from this library reaches our own.
void* unhooked_symbol(void* handle, const char* symbol);

// The driver's own function, or null if it lacks it or has not been loaded.
void* driver_symbol(const char* symbol);

}  // namespace vram::preload
