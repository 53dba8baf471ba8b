#include "cli/report/wording.h"

#include <array>

#include "base/format.h"
#include "base/size_text.h"

namespace vram::cli {

std::string with_commas(uint64_t number) {
  std::string text = std::to_string(number);
  for (size_t end = text.size(); end > 3; end -= 3) text.insert(end - 3, ",");
  return text;
}

std::string count_of(uint64_t count, std::string_view noun) {
  return formatted("{} {}{}", with_commas(count), noun, count == 1 ? "" : "s");
}

std::string readable_time(double us) {
  return us < 1e6 ? formatted("{:.2f} ms", us / 1e3) : formatted("{:.2f} s", us / 1e6);
}

FormatName name_of(TraceFormat format) {
  constexpr std::array<FormatName, 5> kNames = {{{"vramalloc_trace", "vramalloc trace"},
                                                 {"vramalloc_snapshot", "vramalloc snapshot"},
                                                 {"torch_snapshot", "PyTorch snapshot"},
                                                 {"torch_profile", "torch.profiler trace"},
                                                 {"rmm_log", "RMM log"}}};
  return kNames.at(static_cast<size_t>(format));
}

std::string name_of(const Trace& trace, const Group& group) {
  if (group.block_bytes) return "unnamed blocks of " + readable_size(*group.block_bytes);
  if (group.holder == Holder::kUnnamedId) return "unnamed blocks";
  if (group.holder == Holder::kEarlierId) return "allocated before the recording";
  return trace.holders[group.holder].name;
}

const char* kind_of(const Trace& trace, const Group& group) {
  constexpr std::array kKinds = {"unnamed", "earlier", "tag", "call_site", "operator"};
  return kKinds.at(static_cast<size_t>(trace.holders[group.holder].kind));
}

}  // namespace vram::cli
