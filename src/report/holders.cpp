#include "report/holders.h"

namespace vram {
namespace {

// Without the folder that packages are installed in, which differs from machine to machine.
std::string_view within_package(std::string_view path) {
  constexpr std::string_view kInstalled = "-packages/";
  const size_t at = path.rfind(kInstalled);
  return at == std::string_view::npos ? path : path.substr(at + kInstalled.size());
}

std::string_view last_parts(std::string_view path, int count) {
  size_t slash = path.size();
  while (count-- > 0 && slash != 0 && slash != std::string_view::npos) {
    slash = path.rfind('/', slash - 1);
  }
  return slash == std::string_view::npos || slash == 0 ? path : path.substr(slash + 1);
}

}  // namespace

uint32_t Holders::id_of(Holder::Kind kind, std::string_view name) {
  if (name.empty()) return Holder::kUnnamedId;
  name = shortened(name);
  key_.assign(1, static_cast<char>(kind)).append(name);
  const auto [found, is_new] = ids_.try_emplace(key_, static_cast<uint32_t>(list_.size()));
  if (is_new) list_.push_back({kind, std::string(name)});
  return found->second;
}

std::string_view shortened(std::string_view text) {
  size_t length = 256;
  if (text.size() <= length) return text;
  while (length > 1 && (static_cast<unsigned char>(text[length]) & 0xC0) == 0x80) --length;
  return text.substr(0, length);
}

bool is_framework_file(std::string_view path) {
  path = within_package(path);
  for (const std::string_view folder : {"/torch/", "/vramalloc/", "/cupy/", "/numba/", "/rmm/"}) {
    if (path.starts_with(folder.substr(1))) return true;
  }
  // Builds from source.
  return path.find("/pytorch/torch/") != std::string_view::npos ||
         path.find("/python/vramalloc/") != std::string_view::npos;
}

std::string call_site_name(std::string_view path, std::string_view line,
                           std::string_view function) {
  std::string name(last_parts(within_package(path), 3));
  if (!name.empty() && !line.empty()) name.append(":").append(line);
  return name.append(name.empty() || function.empty() ? "" : " ").append(function);
}

}  // namespace vram
