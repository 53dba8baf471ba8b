#include "cli/simulator_flags.h"

#include <charconv>
#include <sstream>

#include "base/text.h"
#include "cli/exit_code.h"

namespace vram::cli {
namespace {

struct Setting {
  std::string value;
  std::string source;
};

std::optional<Setting> find_setting(const std::string& name,
                                    const std::optional<std::string>& flag) {
  if (flag) return Setting{*flag, "--" + name};
  std::istringstream items(replay::simulator_variable());
  std::optional<Setting> last;
  for (std::string item; std::getline(items, item, ',');) {
    const size_t colon = item.find_first_of(":=");
    if (colon != std::string::npos && lowered(trimmed(item.substr(0, colon))) == name) {
      last = Setting{item.substr(colon + 1), "VRAMALLOC_SIM's " + name};
    }
  }
  return last;
}

uint64_t capacity_from(const Setting& setting) {
  const std::optional<uint64_t> bytes = parse_size(setting.value);
  const std::string subject = setting.source + " " + in_quotes(setting.value);
  if (!bytes) throw UsageError(subject + " is not a size, such as 24GiB, 1.5G or 512m");
  if (*bytes < kMiB) {
    throw UsageError(subject + " is only " + readable_size(*bytes) + "; give a unit, as in 24GiB");
  }
  return *bytes;
}

uint64_t lag_from(const Setting& setting) {
  const std::string_view digits = trimmed(setting.value);
  const char* end = digits.data() + digits.size();
  uint32_t rows = 0;
  const auto [stop, error] = std::from_chars(digits.data(), end, rows);
  if (error != std::errc() || stop != end) {
    throw UsageError(setting.source + " " + in_quotes(setting.value) +
                     " is not a number of rows from 0 to 4294967295");
  }
  return rows;
}

}  // namespace

replay::GpuChoice simulator_from_flags(const std::optional<std::string>& capacity,
                                       const std::optional<std::string>& lag) {
  replay::GpuChoice choice;
  if (const auto setting = find_setting("capacity", capacity)) {
    choice.capacity = capacity_from(*setting);
  }
  if (const auto setting = find_setting("lag", lag)) choice.lag = lag_from(*setting);
  return choice;
}

bool user_asked_for_bytes() {
  const std::optional<Setting> setting = find_setting("bytes", std::nullopt);
  return setting && lowered(trimmed(setting->value)) == "on";
}

}  // namespace vram::cli
