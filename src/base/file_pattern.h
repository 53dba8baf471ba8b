// The names of files that each process of a job writes for itself.
#pragma once

#include <charconv>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <string>
#include <string_view>

#include "base/text.h"

namespace vram {

// As torchrun, MPI or Slurm gave it.
inline std::optional<uint64_t> process_rank() {
  for (const char* name : {"RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK",
                           "MV2_COMM_WORLD_RANK", "SLURM_PROCID"}) {
    const char* value = std::getenv(name);
    const std::string_view text = trimmed(value != nullptr ? value : "");
    uint64_t rank = 0;
    const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), rank);
    if (error == std::errc() && stop == text.data() + text.size()) return rank;
  }
  return std::nullopt;
}

// Fills in %p, %r and %%. A percent sign before anything else stands for itself.
inline std::string expanded_pattern(std::string_view pattern, int pid,
                                    std::optional<uint64_t> rank) {
  std::string path;
  while (!pattern.empty()) {
    const std::string_view pair = pattern.substr(0, 2);
    if (pair == "%p") {
      path += std::to_string(pid);
    } else if (pair == "%r") {
      path += std::to_string(rank.value_or(0));
    } else {
      path += pattern.front();
    }
    pattern.remove_prefix(pair == "%p" || pair == "%r" || pair == "%%" ? 2 : 1);
  }
  return path;
}

// "a/trace.csv" and "12" give "a/trace.12.csv".
inline std::string with_infix(std::string path, const std::string& infix) {
  const size_t name = path.rfind('/') + 1;
  const size_t dot = path.rfind('.');
  return path.insert(dot != std::string::npos && dot > name ? dot : path.size(), "." + infix);
}

}  // namespace vram
