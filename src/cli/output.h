// What the subcommands print with.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

namespace vram::cli {

using Json = nlohmann::ordered_json;

// File names and settings may hold a terminal's control sequences. Newlines stay.
std::string without_controls(std::string_view text);

void print_json(const Json& json);

// One line of a two-column table.
void print_row(std::string_view label, std::string_view value);

// To standard error, after the program's name.
void print_error(std::string_view message);

// Replaces the last such line on standard error. Silent unless that is a terminal and the program
// has run for a while. Empty text clears the line.
void show_progress(std::string_view text);

}  // namespace vram::cli
