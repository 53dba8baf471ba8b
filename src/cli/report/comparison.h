#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "cli/report/findings.h"

namespace vram::cli {

// The report on one file or on several, such as one from each rank of a job.
class Comparison {
 public:
  void add(const Findings& findings);
  [[nodiscard]] Json to_json() const;

 private:
  struct Member {
    std::shared_ptr<const Json> json;
    std::string file;
    std::optional<uint64_t> rank;
    uint64_t peak_bytes;
    bool failed;
    std::map<std::string, uint64_t> bytes_by_holder;
  };

  [[nodiscard]] std::string label_of(const Member& member) const;
  [[nodiscard]] std::string verdict(const Member& highest, const Member& lowest) const;
  static Json differences(const Member& highest, const Member& lowest);

  std::vector<Member> members_;
};

}  // namespace vram::cli
