#include "cli/report/page.h"

#include <cerrno>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <system_error>

#include "base/text.h"
#include "cli/exit_code.h"

namespace vram::cli {
namespace {

constexpr std::string_view kPageSource =
#include "page_source.inc"
    ;
constexpr std::string_view kDataTag = R"(<script type="application/json" id="data">)";

// Shared among the files.
constexpr size_t kHoldersOnPage = 1000;
constexpr size_t kStacksOnPage = 100;

void trim_holders(Json& traces) {
  for (Json& trace : traces) {
    auto& holders = trace["holders"].get_ref<Json::array_t&>();
    holders.resize(std::min(holders.size(), kHoldersOnPage / traces.size() + 5));
    for (size_t i = kStacksOnPage / traces.size(); i < holders.size(); ++i) {
      holders[i]["stack"] = Json::array();
    }
  }
}

// With no "<" left, no name can end the script element.
void write_embedded(std::ostream& out, std::string_view json) {
  for (size_t at = json.find('<'); at != std::string_view::npos; at = json.find('<')) {
    out << json.substr(0, at) << "\\u003c";
    json.remove_prefix(at + 1);
  }
  out << json;
}

}  // namespace

void check_page_path(const std::string& path) {
  namespace fs = std::filesystem;
  const std::string subject = "--html " + in_quotes(path);
  std::error_code ignored;
  if (path.empty() || fs::is_directory(path, ignored)) {
    throw UsageError(subject + " must name a file, such as report.html");
  }
  if (!fs::is_directory(fs::absolute(path).parent_path(), ignored)) {
    throw UsageError(subject + " is in a folder that does not exist");
  }
  // "--html rank*.pickle" would otherwise destroy the first rank's snapshot.
  char first = '<';
  if (fs::is_regular_file(path, ignored)) std::ifstream(path) >> first;
  if (first != '<') {
    throw UsageError(subject + " would replace a file that is not a page; name another");
  }
}

void write_page(const std::string& path, Json report, Json drawings) {
  trim_holders(report["traces"]);
  report["drawings"] = std::move(drawings);
  const size_t data_at = kPageSource.find(kDataTag) + kDataTag.size();
  std::ofstream out(path, std::ios::binary);
  out << kPageSource.substr(0, data_at);
  write_embedded(out, report.dump(-1, ' ', false, Json::error_handler_t::replace));
  out << kPageSource.substr(data_at);
  out.close();
  if (!out) {
    throw std::system_error(errno, std::generic_category(), "cannot write " + in_quotes(path));
  }
}

}  // namespace vram::cli
