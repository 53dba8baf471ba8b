// The report as one HTML file. Its sources are in page/.
#pragma once

#include <string>

#include "cli/report/findings.h"

namespace vram::cli {

// What the page draws for one file. The files share the page's room of 10 MB.
Json page_data(const Findings& findings, size_t file_count);

// Throws UsageError if the page could not be written there, or would replace something else.
void check_page_path(const std::string& path);

void write_page(const std::string& path, Json report, Json drawings);

}  // namespace vram::cli
