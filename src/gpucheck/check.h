// What a check is, and how it reports. Each one runs in a process of its own.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

namespace vram::gpucheck {

struct Check {
  std::string name;
  void (*run)();
  // For a probe, the number of the open question in docs/gpu-check.md. A probe only observes: it
  // has no wrong answer.
  int question = 0;
  // VRAMALLOC_CONF for its process.
  std::string options;
  // 0 for what is usual in its part of the run.
  double longest_seconds = 0;
};

// Thrown when this machine lacks what a check needs. Any other exception is a failure.
struct Skip : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline void expect(bool holds, const std::string& otherwise) {
  if (!holds) throw std::runtime_error(otherwise);
}

// Adds an observation to the results at once, so that it survives a crash or a hang.
void record_text(const std::string& key, const std::string& text);
void record_count(const std::string& key, uint64_t count);
void record_number(const std::string& key, double number);
void record_flag(const std::string& key, bool flag);

inline void add_for_each_backend(std::vector<Check>& checks, const Check& check) {
  for (const std::string backend : {"vmm", "malloc", "async"}) {
    Check& added = checks.emplace_back(check);
    added.name += "/" + backend;
    added.options += (check.options.empty() ? "backend:" : ",backend:") + backend;
  }
}

// Describes the driver and the devices; fails if there is no GPU.
void describe_machine();

void add_stress_checks(std::vector<Check>& checks);
void add_allocator_checks(std::vector<Check>& checks);
void add_ipc_checks(std::vector<Check>& checks);
void add_residency_checks(std::vector<Check>& checks);
void add_card_checks(std::vector<Check>& checks);
void add_latency_probes(std::vector<Check>& checks);
void add_waiting_probes(std::vector<Check>& checks);
void add_mapping_probes(std::vector<Check>& checks);
void add_error_probes(std::vector<Check>& checks);
void add_platform_probes(std::vector<Check>& checks);
// These run other programs.
void add_preload_checks(std::vector<Check>& checks);
void add_framework_checks(std::vector<Check>& checks);

}  // namespace vram::gpucheck
