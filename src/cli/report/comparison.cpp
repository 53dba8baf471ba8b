#include "cli/report/comparison.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/format.h"
#include "cli/report/wording.h"

namespace vram::cli {

void Comparison::add(const Findings& findings) {
  const Trace& trace = findings.trace;
  Member member{std::make_shared<Json>(findings_json(findings)), findings.file, trace.rank,
                trace.peak_requested_bytes, trace.last_failure.has_value()};
  for (const Holding& holding : findings.summary.holdings) {
    member.bytes_by_holder[name_of(trace, holding.group)] += holding.bytes;
  }
  members_.push_back(std::move(member));
}

// As short as tells it from the others.
std::string Comparison::label_of(const Member& member) const {
  const auto base_name = [](const Member& one) { return one.file.substr(one.file.rfind('/') + 1); };
  const bool is_unique = std::ranges::count(members_, base_name(member), base_name) == 1;
  return (is_unique ? base_name(member) : member.file) +
         (member.rank ? formatted(" (rank {})", *member.rank) : "");
}

std::string Comparison::verdict(const Member& highest, const Member& lowest) const {
  if (members_.size() == 1) return highest.json->at("verdict");
  std::string text =
      formatted("All {} files peak at {}", members_.size(), readable_size(highest.peak_bytes));
  if (highest.peak_bytes != lowest.peak_bytes) {
    text = formatted("Of {} files, {} peaks highest, at {}: {} more than {}", members_.size(),
                     label_of(highest), readable_size(highest.peak_bytes),
                     readable_size(highest.peak_bytes - lowest.peak_bytes), label_of(lowest));
  }
  const auto failures = std::ranges::count_if(members_, &Member::failed);
  if (failures == 0) return text + ".";
  return formatted("{}; {} ran out of memory.", text,
                   failures == 1 ? label_of(*std::ranges::find_if(members_, &Member::failed))
                                 : std::to_string(failures));
}

Json Comparison::differences(const Member& highest, const Member& lowest) {
  constexpr size_t kMostListed = 10;
  std::map<std::string, std::pair<uint64_t, uint64_t>> both;
  for (const auto& [name, bytes] : highest.bytes_by_holder) both[name].first = bytes;
  for (const auto& [name, bytes] : lowest.bytes_by_holder) both[name].second = bytes;
  std::multimap<uint64_t, const std::string*, std::greater<>> by_gap;
  for (const auto& [name, bytes] : both) {
    const auto [less, more] = std::minmax(bytes.first, bytes.second);
    if (more != less) by_gap.emplace(more - less, &name);
  }
  Json list = Json::array();
  for (const auto& [gap, name] : by_gap) {
    if (list.size() == kMostListed) break;
    list.push_back({{"name", *name},
                    {"in_highest_bytes", both[*name].first},
                    {"in_lowest_bytes", both[*name].second}});
  }
  return list;
}

Json Comparison::to_json() const {
  // Of equal peaks the first is the highest and the last the lowest, so two files always differ.
  const auto [highest, lowest] =
      std::ranges::minmax_element(members_, std::greater(), &Member::peak_bytes);
  Json json;
  json["version"] = 1;
  json["verdict"] = verdict(*highest, *lowest);
  json["peak_requested_bytes"] = highest->peak_bytes;
  json["comparison"] = nullptr;
  if (members_.size() > 1) {
    json["comparison"] = {{"highest", highest - members_.begin()},
                          {"lowest", lowest - members_.begin()},
                          {"holders", differences(*highest, *lowest)}};
  }
  for (const Member& member : members_) json["traces"].push_back(*member.json);
  return json;
}

}  // namespace vram::cli
