#include "explain/call_stack.h"

#include <absl/cleanup/cleanup.h>
#include <unwind.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>

#include "base/format.h"

namespace vram::explain {
namespace {

// A stack is a count of return addresses, those addresses, and for each interpreted frame its line,
// its file and its function. Text ends with a NUL.

constinit std::atomic<InterpreterWalk> interpreter_walk{nullptr};

struct ReturnAddresses {
  uint64_t count = 0;
  std::array<uintptr_t, kMostFrames> items;
};

_Unwind_Reason_Code add_return_address(_Unwind_Context* frame, void* list) {
  auto& addresses = *static_cast<ReturnAddresses*>(list);
  const uintptr_t address = _Unwind_GetIP(frame);
  if (address != 0) addresses.items.at(addresses.count++) = address;
  return addresses.count < kMostFrames ? _URC_NO_REASON : _URC_END_OF_STACK;
}

template <typename Number>
Number unpack_number(std::string_view& packed) {
  Number number{};
  packed.remove_prefix(packed.copy(reinterpret_cast<char*>(&number), sizeof number));
  return number;
}

std::string unpack_text(std::string_view& packed) {
  std::string text = packed.data();
  packed.remove_prefix(text.size() + 1);
  return text;
}

struct Unpacked {
  std::vector<uintptr_t> native;
  std::vector<Frame> interpreted;
};

Unpacked unpack(std::string_view packed) {
  Unpacked stack;
  stack.native.resize(unpack_number<uint64_t>(packed));
  for (uintptr_t& address : stack.native) address = unpack_number<uintptr_t>(packed);
  while (!packed.empty()) {
    Frame& frame = stack.interpreted.emplace_back();
    frame.line = unpack_number<int>(packed);
    frame.file = unpack_text(packed);
    frame.function = unpack_text(packed);
  }
  return stack;
}

std::string_view base_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

// With the preload, the adapters, and the C++ header's inline functions.
bool is_ours(const Symbol& symbol) {
  return base_name(symbol.module).starts_with("libvramalloc") ||
         symbol.function.starts_with("vramalloc::") ||
         symbol.function.starts_with("vram::pytorch::");
}

// Such as "torch::autograd::generated::MmBackward0", or empty. PyTorch runs its backward pass on
// threads without Python frames, whose innermost native ones are the same for every tensor.
std::string_view backward_step_of(const Symbol& symbol) {
  const std::string_view name = symbol.function;
  const size_t end = name.find("::apply(");
  return name.starts_with("torch::autograd::") && end < name.find('(') ? name.substr(0, end) : "";
}

// A program may hold the CUDA runtime itself. Every request would be blamed on cudaMalloc.
bool is_cudas(const Symbol& symbol) {
  const std::string_view module = base_name(symbol.module);
  const auto is_named = [&](const char* start) { return symbol.function.starts_with(start); };
  return module.starts_with("libcuda.") || module.starts_with("libcudart.") ||
         is_named("cudaMalloc") || is_named("cudaError cudaMalloc") ||
         is_named("libcudart_static") || is_named("__cudart");
}

bool is_in_a_package(const Frame& frame) {
  const auto has = [&](const char* part) { return frame.file.find(part) != std::string::npos; };
  return has("/site-packages/") || has("/dist-packages/") || has("/python/vramalloc/");
}

}  // namespace

void set_interpreter_walk(InterpreterWalk walk) { interpreter_walk = walk; }

CallStack take_call_stack() {
  static constinit thread_local bool is_taking = false;
  if (is_taking) return {};
  is_taking = true;
  const absl::Cleanup done = [] { is_taking = false; };

  ReturnAddresses addresses;
  _Unwind_Backtrace(add_return_address, &addresses);
  CallStack stack(reinterpret_cast<const char*>(&addresses),
                  sizeof addresses.count + addresses.count * sizeof(uintptr_t));
  if (const InterpreterWalk walk = interpreter_walk) {
    walk([&](std::string_view file, std::string_view name, int line) {
      stack.append(reinterpret_cast<const char*>(&line), sizeof line);
      stack.append(file).append(1, '\0').append(name).append(1, '\0');
    });
  }
  return stack;
}

std::vector<Frame> StackReader::frames_of(const CallStack& stack) {
  const auto [native, interpreted] = unpack(stack);
  std::vector<Frame> frames;
  for (const uintptr_t address : native) {
    const Symbol& symbol = symbols_.of_return_address(address);
    if (frames.empty() && is_ours(symbol)) continue;
    // From here on, the interpreter's own frames say more.
    if (!interpreted.empty() && symbol.function.starts_with("_PyEval_")) break;
    frames.push_back({symbol.module, symbol.function});
  }
  frames.insert(frames.end(), interpreted.begin(), interpreted.end());
  return frames;
}

const std::string& StackReader::call_site_of(const CallStack& stack) {
  const auto [entry, is_new] = call_sites_.try_emplace(&stack);
  std::string& site = entry->second;
  if (!is_new) return site;
  const auto [native, interpreted] = unpack(stack);
  if (!interpreted.empty()) {
    const auto own = std::ranges::find_if_not(interpreted, is_in_a_package);
    const Frame& frame = own != interpreted.end() ? *own : interpreted.front();
    return site = formatted("{} ({}:{})", frame.function, base_name(frame.file), frame.line);
  }
  for (const uintptr_t address : native) {
    site = backward_step_of(symbols_.of_return_address(address));
    if (!site.empty()) return site;
  }
  for (const uintptr_t address : native) {
    const Symbol& symbol = symbols_.of_return_address(address);
    if (is_ours(symbol) || is_cudas(symbol)) continue;
    const std::string place = formatted("{}+{:#x}", base_name(symbol.module), symbol.offset);
    return site = symbol.function.starts_with("0x") ? place : symbol.function + " (" + place + ")";
  }
  return site;
}

}  // namespace vram::explain
