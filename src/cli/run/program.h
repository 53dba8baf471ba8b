// The file that a command names.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace vram::cli {

// Becomes the program, or says why not and exits with 126 or 127, as a shell does. `started` is a
// descriptor that is written to in that case, or -1.
[[noreturn]] void become_program(const std::vector<std::string>& command, int started);

// Why the loader would not preload anything into it, if that can be seen from the file.
std::optional<std::string> obstacle_to_preloading(const std::string& program);

}  // namespace vram::cli
