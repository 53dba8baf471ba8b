// Runs a function in a forked child and brings its result back.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>

namespace vram::replay {

// Returns what `work` returned. What it threw is thrown again here, as its type in errors.h or as
// std::runtime_error, and so is a crash.
std::string bytes_from_child(const std::function<std::string()>& work);

namespace detail {

// Both directions walk a value in the same way. A struct that is not trivially copyable lists its
// members in `auto members() { return std::tie(...); }`.
template <typename Wire, typename T>
void transfer(Wire& wire, T& value) {
  if constexpr (std::is_trivially_copyable_v<T>) {
    wire.copy(&value, sizeof value);
  } else if constexpr (requires { value.members(); }) {
    std::apply([&wire](auto&... members) { (transfer(wire, members), ...); }, value.members());
  } else {
    size_t size = value.size();
    transfer(wire, size);
    value.resize(size);
    for (auto& element : value) transfer(wire, element);
  }
}

struct Writer {
  std::string bytes;
  void copy(const void* from, size_t size) { bytes.append(static_cast<const char*>(from), size); }
};

struct Reader {
  std::string_view bytes;
  void copy(void* to, size_t size) {
    bytes.remove_prefix(bytes.copy(static_cast<char*>(to), size));
  }
};

}  // namespace detail

// The same for a result made of plain values, strings, vectors and structs of those.
template <typename Work, typename Result = std::invoke_result_t<Work>>
Result value_from_child(const Work& work) {
  const std::string bytes = bytes_from_child([&work] {
    Result result = work();
    detail::Writer writer;
    detail::transfer(writer, result);
    return writer.bytes;
  });
  Result result{};
  detail::Reader reader{bytes};
  detail::transfer(reader, result);
  return result;
}

}  // namespace vram::replay
