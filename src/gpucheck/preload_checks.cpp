// Runs programs that know nothing of vramalloc with and without `vramalloc run`, and compares their
// results and times.

#include <cstdlib>
#include <sstream>

#include "base/text.h"
#include "gpucheck/gpu.h"
#include "gpucheck/process.h"

namespace vram::gpucheck {
namespace {

using Words = std::vector<std::string>;

// The rest of the last line that starts with `label`, or "".
std::string text_after(const std::string& label, const std::string& text) {
  std::istringstream lines(text);
  std::string found;
  for (std::string line; std::getline(lines, line);) {
    if (trimmed(line).starts_with(label)) found = trimmed(trimmed(line).substr(label.size()));
  }
  return found;
}

Finished run_unmodified(const std::string& way, Words launcher, const Words& program) {
  constexpr int kProgramSkipped = 77;
  constexpr int kCannotBeLoaded = 127;
  constexpr double kProgramSeconds = 38;
  const bool is_plain = launcher.empty();
  launcher.insert(launcher.end(), program.begin(), program.end());
  Finished finished = run_process(launcher, kProgramSeconds);
  const std::string said(trimmed(finished.output + finished.errors));
  if (is_plain &&
      (finished.exit_code == kProgramSkipped || finished.exit_code == kCannotBeLoaded)) {
    throw Skip(said);
  }
  if (finished.exit_code != 0) record_text(way + ".output", said);
  expect(finished.mishap.empty(), way + ": " + finished.mishap);
  expect(finished.exit_code == 0, way + ": " + said.substr(0, said.find('\n')));
  record_text(way + ".result", text_after("result ", finished.output));
  record_number(way + ".seconds", std::atof(text_after("seconds ", finished.output).c_str()));
  return finished;
}

void compare_with_preload(const Words& program) {
  const std::string result = text_after("result ", run_unmodified("plain", {}, program).output);
  expect(!result.empty(), "the program printed no result");
  const std::string command = bundle_folder() / "bin/vramalloc";
  for (const auto& [way, launcher] :
       {std::pair<std::string, Words>{"preloaded", {command, "run", "--"}},
        {"async_free", {command, "run", "--async-free", "--"}}}) {
    const Finished finished = run_unmodified(way, launcher, program);
    record_text(way + ".summary", finished.errors);
    const uint64_t hits = std::atoll(text_after("from the cache", finished.errors).c_str());
    record_count(way + ".from_the_cache", hits);
    expect(text_after("result ", finished.output) == result, way + ": the result changed");
    expect(hits != 0, way + ": no allocation was served from the cache");
  }
}

void compare_workload(const std::string& runtime, const std::string& work) {
  if (simulated() && (runtime == "static" || work == "cublas")) {
    throw Skip("NVIDIA's own runtime does not start on the simulator");
  }
  const std::string program = bundle_folder() / "checks" / ("preload_workload_" + runtime);
  if (!std::filesystem::exists(program)) throw Skip("the bundle was built without a CUDA toolkit");
  compare_with_preload({program, work});
}

void compare_framework(const std::string& name) {
  if (simulated()) throw Skip("it needs kernels, which the simulator does not run");
  compare_with_preload(
      {"/usr/bin/env", "python3", "-B", bundle_folder() / "checks/preload_frameworks.py", name});
}

}  // namespace

void add_preload_checks(std::vector<Check>& checks) {
  const auto add = [&](const std::string& name, void (*run)()) {
    checks.push_back({.name = "preload/" + name, .run = run});
  };
  add("shared", [] { compare_workload("shared", "copies"); });
  add("static", [] { compare_workload("static", "copies"); });
  add("cublas", [] { compare_workload("shared", "cublas"); });
  add("torch", [] { compare_framework("torch"); });
  add("cupy", [] { compare_framework("cupy"); });
  add("jax", [] { compare_framework("jax"); });
}

}  // namespace vram::gpucheck
