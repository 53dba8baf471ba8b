#include "report/call_sites.h"

#include <algorithm>
#include <array>

namespace vram {
namespace {

constexpr size_t kFramesKept = 24;

// How much a frame tells. Never 0, so that it can be a Value's note.
enum Worth : uint32_t { kPlumbing = 1, kNative, kBackwardNode, kFrameworkPython, kUsersPython };

bool has_part(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

bool is_python_file(std::string_view file) {
  return file.ends_with(".py") || (file.starts_with('<') && !file.starts_with("<unknown"));
}

std::string_view without_parameters(std::string_view function) {
  size_t at = function.find('(');
  while (at != std::string_view::npos && function.substr(at).starts_with("(anonymous")) {
    at = function.find('(', at + 1);
  }
  return at == 0 ? function : function.substr(0, at);
}

// "MmBackward0", as Python's grad_fn has it, or else nothing.
std::string_view backward_node_in(std::string_view function) {
  constexpr std::string_view kNamespace = "torch::autograd::generated::";
  if (!function.starts_with(kNamespace)) return {};
  function.remove_prefix(kNamespace.size());
  function = function.substr(0, function.find_first_of(":_("));
  return has_part(function, "Backward") ? function : "";
}

Worth worth_of(std::string_view file, std::string_view function) {
  constexpr std::array<std::string_view, 16> kPassersOn = {"c10::",
                                                           "torch::unwind",
                                                           "CapturedTraceback",
                                                           "torch::cuda::",
                                                           "at::detail::",
                                                           "at::_ops::",
                                                           "::empty",
                                                           "wrapper_",
                                                           "vram_",
                                                           "vram::",
                                                           "cudaMalloc",
                                                           "cuMemAlloc",
                                                           "rmm::",
                                                           "thrust::",
                                                           "_Py",
                                                           "??"};
  if (is_python_file(file)) return is_framework_file(file) ? kFrameworkPython : kUsersPython;
  function = without_parameters(function);
  if (!backward_node_in(function).empty()) return kBackwardNode;
  const auto is_in_name = [&](std::string_view part) { return has_part(function, part); };
  const bool is_blank = function.empty() && (file.empty() || file == "??");
  return is_blank || std::ranges::any_of(kPassersOn, is_in_name) ? kPlumbing : kNative;
}

uint32_t worth_of(Value frame) {
  if (!frame.is_dict()) return kPlumbing;
  if (frame.note() == 0) frame.note() = worth_of(frame["filename"].text(), frame["name"].text());
  return frame.note();
}

std::string name_of_frame(Value frame) {
  const std::string_view file = frame["filename"].text();
  const uint64_t line = frame["line"].whole().value_or(0);
  return call_site_name(file == "??" ? "" : file, line == 0 ? "" : std::to_string(line),
                        without_parameters(frame["name"].text()));
}

// Python's frames if there are any, since PyTorch puts dozens of native ones between them.
std::vector<std::string> stack_of(Value frames, uint32_t best) {
  std::vector<std::string> stack;
  for (const Value frame : frames.items()) {
    if (worth_of(frame) < (best >= kFrameworkPython ? kFrameworkPython : kNative)) continue;
    stack.emplace_back(shortened(name_of_frame(frame)));
    if (stack.size() == kFramesKept) break;
  }
  return stack;
}

uint32_t find_call_site(Value frames, Holders& holders) {
  std::optional<Value> site;
  uint32_t best = kPlumbing;
  for (const Value frame : frames.items()) {
    if (worth_of(frame) <= best) continue;
    site = frame;
    best = worth_of(frame);
    if (best == kUsersPython) break;
  }
  if (!site) return Holder::kUnnamedId;
  const uint32_t id =
      best == kBackwardNode
          ? holders.id_of(Holder::Kind::kOperator, backward_node_in((*site)["name"].text()))
          : holders.id_of(Holder::Kind::kCallSite, name_of_frame(*site));
  if (id != Holder::kUnnamedId && holders[id].stack.empty()) {
    holders[id].stack = stack_of(frames, best);
  }
  return id;
}

}  // namespace

uint32_t call_site_of(Value frames, Holders& holders) {
  if (!frames.is_list()) return Holder::kUnnamedId;
  if (frames.note() == 0) frames.note() = find_call_site(frames, holders) + 1;
  return frames.note() - 1;
}

}  // namespace vram
