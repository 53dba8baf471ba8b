// Runs the bundle's Python checks with the python3 on the PATH. Their last line says how it went.

#include <cstdlib>

#include "base/text.h"
#include "gpucheck/gpu.h"
#include "gpucheck/process.h"

namespace vram::gpucheck {
namespace {

constexpr int kScriptSkipped = 77;
constexpr int kNoSuchProgram = 127;
constexpr double kScriptSeconds = 115;

std::string last_line_of(const std::string& output) {
  const std::string_view text = trimmed(output);
  return std::string(text.substr(text.rfind('\n') + 1));
}

void run_python_check(const std::string& script, const std::vector<std::string>& arguments = {}) {
  if (simulated()) throw Skip("it needs kernels, which the simulator does not run");
  setenv("PYTHONPATH", (bundle_folder() / "python").c_str(), 1);
  std::vector<std::string> command = {"/usr/bin/env", "python3", "-B",
                                      bundle_folder() / "checks" / script};
  command.insert(command.end(), arguments.begin(), arguments.end());
  const Finished finished = run_process(command, kScriptSeconds);
  if (finished.exit_code == kNoSuchProgram) throw Skip("there is no python3 on the PATH");
  const std::string verdict = last_line_of(finished.output);
  if (finished.exit_code == kScriptSkipped) throw Skip(verdict);
  record_text("output", finished.output);
  if (!finished.errors.empty()) record_text("errors", finished.errors);
  expect(finished.mishap.empty(), finished.mishap);
  expect(finished.exit_code == 0, verdict.empty() ? last_line_of(finished.errors) : verdict);
}

}  // namespace

void add_framework_checks(std::vector<Check>& checks) {
  const auto add = [&](const std::string& name, void (*run)()) {
    checks.push_back({.name = "frameworks/" + name, .run = run});
  };
  add("torch/transformer", [] { run_python_check("framework_torch.py", {"transformer"}); });
  add("torch/graph", [] { run_python_check("framework_torch.py", {"graph"}); });
  add("torch/shared", [] { run_python_check("framework_torch.py", {"shared"}); });
  add("cupy", [] { run_python_check("cupy_check.py"); });
  add("torch/compiled", [] { run_python_check("framework_torch.py", {"compiled"}); });
}

}  // namespace vram::gpucheck
