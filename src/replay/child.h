// Runs a function in a forked child and brings its result back.
#pragma once

#include <cstring>
#include <functional>
#include <string>
#include <type_traits>

namespace vram::replay {

// Returns what `work` returned. What it threw is thrown again here, as its type in errors.h or as
// std::runtime_error, and so is a crash.
std::string bytes_from_child(const std::function<std::string()>& work);

template <typename Work, typename Result = std::invoke_result_t<Work>>
requires std::is_trivially_copyable_v<Result> Result value_from_child(const Work& work) {
  const std::string bytes = bytes_from_child([&] {
    const Result result = work();
    return std::string(reinterpret_cast<const char*>(&result), sizeof result);
  });
  Result result;
  std::memcpy(&result, bytes.data(), sizeof result);
  return result;
}

}  // namespace vram::replay
