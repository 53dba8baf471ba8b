#include "gpucheck/results.h"

#include <unistd.h>
#include <vramalloc/vramalloc.h>

#include <cmath>
#include <cstring>
#include <ctime>
#include <fstream>
#include <nlohmann/json.hpp>
#include <sstream>

#include "base/text.h"
#include "gpucheck/check.h"
#include "gpucheck/process.h"

namespace vram::gpucheck {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kFormatVersion = 1;
constexpr size_t kOutputKept = 4000;
constexpr const char* kStatusNames[] = {"passed", "failed", "skipped", "answered", "unanswered"};

// A driver's text need not be UTF-8.
std::string as_text(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace) + "\n";
}

double rounded(double number) { return std::round(number * 1000) / 1000; }

void record(const std::string& key, const Json& value) {
  const std::string line = as_text(Json::object({{key, value}}));
  expect(write(kRecordsDescriptor, line.data(), line.size()) == std::ssize(line),
         "an observation could not be recorded");
}

Json merged(const std::string& records) {
  Json all = Json::object();
  std::istringstream lines(records);
  for (std::string line; std::getline(lines, line);) {
    const Json one = Json::parse(line, nullptr, false);
    if (one.is_object()) all.update(one);
  }
  return all;
}

std::string utc_now() {
  const std::time_t now = std::time(nullptr);
  char text[32];
  std::strftime(text, sizeof text, "%FT%TZ", std::gmtime(&now));
  return text;
}

}  // namespace

void record_text(const std::string& key, const std::string& text) { record(key, text); }
void record_count(const std::string& key, uint64_t count) { record(key, count); }
void record_number(const std::string& key, double number) { record(key, rounded(number)); }
void record_flag(const std::string& key, bool flag) { record(key, flag); }

std::string recorded(const std::string& records, const std::string& key) {
  const Json value = merged(records).value(key, Json(""));
  return value.is_string() ? value.get<std::string>() : value.dump();
}

struct Results::Document {
  Json json;
};

Results::Results(const Run& run) : path_(run.path), document_(std::make_unique<Document>()) {
  Json& json = document_->json;
  json["format"] = "vramalloc-gpu-check";
  json["version"] = kFormatVersion;
  json["simulated"] = run.simulated;
  json["vramalloc"] = vram_version();
  json["revision"] = run.revision;
  json["only"] = run.only;
  json["started"] = utc_now();
  json["seconds"] = 0;
  json["complete"] = false;
  json["passed"] = false;
  for (const char* status : kStatusNames) json["counts"][status] = 0;
  json["machine"] = merged(run.machine_records);
  json["checks"] = Json::array();
  write();
}

Results::~Results() = default;

void Results::add(const Result& result) {
  const char* const status = kStatusNames[static_cast<size_t>(result.status)];
  Json entry = {{"name", result.name}, {"status", status}, {"seconds", rounded(result.seconds)}};
  if (result.question != 0) entry["question"] = result.question;
  if (!result.reason.empty()) entry["reason"] = result.reason;
  if (result.status == Status::kFailed || result.status == Status::kUnanswered) {
    entry["output"] =
        result.output.substr(result.output.size() - std::min(result.output.size(), kOutputKept));
  }
  entry["data"] = merged(result.records);
  entry["data"].erase("reason");
  std::istringstream rows(result.table);
  for (std::string row; std::getline(rows, row);) entry["data"]["table"].push_back(row);

  Json& json = document_->json;
  json["checks"].push_back(entry);
  json["counts"][status] = json["counts"][status].get<int>() + 1;
  json["seconds"] = rounded(seconds_since_start());
  write();

  const std::string reason = result.reason.empty() ? "" : "  " + in_quotes(result.reason);
  std::printf("%-10s %6.1f s  %s%s\n", status, result.seconds, result.name.c_str(), reason.c_str());
  if (!result.table.empty()) std::printf("\n%s", result.table.c_str());
  std::fflush(stdout);
}

bool Results::finish() {
  Json& json = document_->json;
  const bool passed = json["counts"]["failed"] == 0;
  json["complete"] = true;
  json["passed"] = passed;
  write();

  std::string counts;
  for (const char* status : kStatusNames) {
    counts += (counts.empty() ? "" : ", ") + json["counts"][status].dump() + " " + status;
  }
  std::printf("\n%s%s: %s\nThe results are in %s\n", passed ? "PASSED" : "FAILED",
              json["simulated"] == true ? " (simulated: this says nothing about a real GPU)" : "",
              counts.c_str(), path_.c_str());
  return passed;
}

void Results::write() const {
  std::ofstream file(path_);
  file << as_text(document_->json, 2);
  file.close();
  if (!file) {
    throw std::runtime_error("cannot write " + in_quotes(path_) + ": " + std::strerror(errno));
  }
}

}  // namespace vram::gpucheck
