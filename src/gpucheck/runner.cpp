#include "gpucheck/runner.h"

#include <unistd.h>
#include <vramsim.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <optional>
#include <sstream>

#include "base/text.h"
#include "gpucheck/gpu.h"
#include "gpucheck/process.h"
#include "gpucheck/results.h"

namespace vram::gpucheck {
namespace {

constexpr int kSkipped = 77;
constexpr const char* kMachine = "machine";

// Two small devices that hold real bytes, run their work late, and are shared by a run's processes.
class SimulatedMachine {
 public:
  SimulatedMachine() {
    const int file = mkstemp(card_.data());
    expect(file >= 0, "cannot make " + in_quotes(card_));
    close(file);
  }
  SimulatedMachine(const SimulatedMachine&) = delete;
  ~SimulatedMachine() { unlink(card_.c_str()); }

  std::string settings() const {
    return "capacity:1GiB,devices:2,lag:24,reserve:20MiB,context_overhead:12MiB,card:" + card_;
  }

 private:
  std::string card_ = std::filesystem::temp_directory_path() / "gpu-check-card-XXXXXX";
};

// A process may run for `longest_seconds`, and no later than `end_share` of the time limit, so that
// hangs in one stage leave time for the stages after it.
struct Stage {
  double longest_seconds;
  double end_share;
};
constexpr Stage kConformance{30, 0.4};
constexpr Stage kAllocator{45, 0.58};
constexpr Stage kProbes{20, 0.72};
constexpr Stage kBenchmarks{90, 0.85};
constexpr Stage kPrograms{120, 1.0};

std::vector<Check> gathered(std::initializer_list<void (*)(std::vector<Check>&)> sources) {
  std::vector<Check> checks;
  for (const auto add : sources) add(checks);
  return checks;
}

std::vector<Check> allocator_checks() {
  return gathered({add_stress_checks, add_allocator_checks, add_ipc_checks, add_residency_checks,
                   add_card_checks});
}

std::vector<Check> probes() {
  return gathered({add_latency_probes, add_waiting_probes, add_mapping_probes, add_error_probes,
                   add_platform_probes});
}

std::vector<Check> program_checks() { return gathered({add_preload_checks, add_framework_checks}); }

void set_variable(const char* name, const std::string& value) {
  if (value.empty()) {
    unsetenv(name);
  } else {
    setenv(name, value.c_str(), 1);
  }
}

std::string why_it_stopped(const Finished& finished) {
  if (!finished.mishap.empty()) return finished.mishap;
  const std::string reason = recorded(finished.records, "reason");
  return !reason.empty() ? reason : "exited with code " + std::to_string(finished.exit_code);
}

// Reads "Suite.\n  Case  # remark\n" as "Suite.Case".
std::vector<std::string> listed_cases(const std::string& listing) {
  std::vector<std::string> cases;
  std::istringstream lines(listing);
  std::string suite;
  for (std::string line; std::getline(lines, line);) {
    const std::string name(trimmed(line.substr(0, line.find('#'))));
    if (line.starts_with("  ")) {
      cases.push_back(suite + name);
    } else {
      suite = name;
    }
  }
  return cases;
}

// GoogleTest prints the message of a skip on the line after "FILE:LINE: Skipped".
std::string skip_message(const std::string& output) {
  constexpr std::string_view kMark = ": Skipped\n";
  const size_t mark = output.find(kMark);
  if (mark == std::string::npos) return "";
  const size_t start = mark + kMark.size();
  return output.substr(start, output.find('\n', start) - start);
}

class Runner {
 public:
  explicit Runner(const Settings& settings) : settings_(settings) {}

  bool run() {
    if (settings_.simulate) choose_the_simulator();
    set_variable("VRAMALLOC_CONF", "");
    const std::string machine = find_a_gpu();

    std::string revision = "unknown";
    std::ifstream(bundle_ / "REVISION") >> revision;
    std::printf("vramalloc %s (%s) on %s%s\n\n", vram_version(), revision.c_str(),
                in_quotes(recorded(machine, "device0.name")).c_str(),
                settings_.simulate ? ", simulated" : "");
    const char* const usual = settings_.simulate ? "gpu-check-simulated.json" : "gpu-check.json";
    Results results({settings_.output.empty() ? usual : settings_.output, revision, settings_.only,
                     settings_.simulate, machine});

    run_conformance(results);
    for (const Check& check : allocator_checks()) run_check(kAllocator, check, results);
    for (const Check& check : probes()) run_check(kProbes, check, results);
    run_benchmarks(results);
    for (const Check& check : program_checks()) run_check(kPrograms, check, results);
    expect(any_chosen_, "no check has " + in_quotes(settings_.only) + " in its name");
    return results.finish();
  }

 private:
  void choose_the_simulator() {
    machine_.emplace();
    const char* const path = std::getenv("LD_LIBRARY_PATH");
    set_variable("LD_LIBRARY_PATH", (bundle_ / "lib/vramalloc/sim").string() +
                                        (path != nullptr ? std::string(":") + path : ""));
  }

  std::string simulator_settings() const { return machine_ ? machine_->settings() : ""; }

  // Returns the machine's description.
  std::string find_a_gpu() const {
    set_variable("VRAMALLOC_SIM", simulator_settings());
    const Finished machine = run_process({self_, "--child", kMachine}, 60);
    expect(machine.exit_code == 0, "there is no usable GPU here: " + why_it_stopped(machine) +
                                       "\nTo rehearse on the simulator, add --simulate.");
    const bool is_simulator = recorded(machine.records, "simulator") == "true";
    expect(is_simulator || !settings_.simulate, "the bundle's simulator could not be loaded");
    expect(!is_simulator || settings_.simulate,
           "libcuda.so.1 is the simulator, not a GPU's driver. Take it off LD_LIBRARY_PATH, or add "
           "--simulate.");
    return machine.records;
  }

  bool chosen(const std::string& name) {
    const bool is_chosen = name.find(settings_.only) != std::string::npos;
    any_chosen_ |= is_chosen;
    return is_chosen;
  }

  Finished run_in(const Stage& stage, const std::vector<std::string>& command) const {
    const double left = stage.end_share * settings_.time_limit_seconds - seconds_since_start();
    if (left <= 0) return {.mishap = "not run, for lack of time; raise --time-limit"};
    return run_process(command, std::min(stage.longest_seconds, left));
  }

  static Result result_of(const std::string& name, const Finished& finished, bool succeeded) {
    return {.name = name,
            .status = succeeded ? Status::kPassed : Status::kFailed,
            .seconds = finished.seconds,
            .reason = succeeded ? "" : why_it_stopped(finished),
            .output = finished.output + finished.errors,
            .records = finished.records};
  }

  void run_conformance(Results& results) {
    // The suite is written for the simulator's own defaults.
    set_variable("VRAMALLOC_SIM", "");
    const std::string program = bundle_ / "bin/conformance_test";
    const Finished listing = run_process({program, "--gtest_list_tests"}, 10);
    const std::vector<std::string> cases = listed_cases(listing.output);
    if ((listing.exit_code != 0 || cases.empty()) && chosen("conformance/listing")) {
      results.add(result_of("conformance/listing", listing, false));
    }
    for (const std::string& test : cases) {
      const std::string name = "conformance/" + test;
      if (!chosen(name)) continue;
      const Finished finished =
          run_in(kConformance, {program, "--gtest_color=no", "--gtest_filter=" + test});
      const auto says = [&](const std::string& verdict) {
        return finished.exit_code == 0 && finished.output.find(verdict + test) != std::string::npos;
      };
      Result result = result_of(name, finished, says("[       OK ] "));
      if (says("[  SKIPPED ] ")) {
        result.status = Status::kSkipped;
        result.reason = skip_message(finished.output);
      }
      results.add(result);
    }
  }

  void run_check(Stage stage, const Check& check, Results& results) {
    if (!chosen(check.name)) return;
    const bool is_probe = check.question != 0;
    // One probe calls the driver during exit on purpose.
    set_variable("VRAMALLOC_SIM", simulator_settings() + (is_probe ? ",strict_exit:off" : ""));
    set_variable("VRAMALLOC_CONF", check.options);
    if (check.longest_seconds != 0) stage.longest_seconds = check.longest_seconds;
    const Finished finished = run_in(stage, {self_, "--child", check.name});
    Result result = result_of(check.name, finished, finished.exit_code == 0);
    result.question = check.question;
    if (finished.exit_code == kSkipped) {
      result.status = Status::kSkipped;
    } else if (is_probe) {
      result.status = finished.exit_code == 0 ? Status::kAnswered : Status::kUnanswered;
    }
    results.add(result);
  }

  void run_benchmarks(Results& results) {
    const std::string name = "benchmarks/short";
    if (!chosen(name)) return;
    set_variable("VRAMALLOC_SIM", "");
    set_variable("VRAMALLOC_CONF", "");
    std::vector<std::string> command = {bundle_ / "bin/vramalloc-bench"};
    if (!settings_.simulate) command.insert(command.end(), {"--device", "0"});
    const Finished finished = run_in(kBenchmarks, command);
    Result result = result_of(name, finished, finished.exit_code == 0 && !finished.output.empty());
    result.table = finished.output;
    results.add(result);
  }

  const Settings& settings_;
  std::filesystem::path self_ = std::filesystem::read_symlink("/proc/self/exe");
  std::filesystem::path bundle_ = bundle_folder();
  std::optional<SimulatedMachine> machine_;
  bool any_chosen_ = false;
};

void run_here(const std::string& name) {
  if (name == kMachine) return describe_machine();
  for (const std::vector<Check>& checks : {allocator_checks(), probes(), program_checks()}) {
    const auto check = std::ranges::find(checks, name, &Check::name);
    if (check == checks.end()) continue;
    check->run();
    if (check->question == 0 && simulated() && DRIVER(vramsim_finding_count)() > 0) {
      throw std::runtime_error(std::string("the simulator found ") + DRIVER(vramsim_finding)(0));
    }
    return;
  }
  throw std::runtime_error("there is no such check");
}

}  // namespace

bool run_all(const Settings& settings) { return Runner(settings).run(); }

int run_one(const std::string& name) {
  try {
    run_here(name);
    return 0;
  } catch (const Skip& skip) {
    record_text("reason", skip.what());
    return kSkipped;
  } catch (const std::exception& failure) {
    record_text("reason", failure.what());
    return 1;
  }
}

}  // namespace vram::gpucheck
