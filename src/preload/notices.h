// The little that the program's user is told while it runs.
#pragma once

#include <string>

namespace vram::preload {

// On standard error.
void tell_user(const std::string& message);

// Leaves all later allocations to the driver, and says why the first time. The blocks that were
// served can still be freed.
void stop_serving(const std::string& reason);
bool has_stopped_serving();

}  // namespace vram::preload
