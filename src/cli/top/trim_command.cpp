#include <cerrno>
#include <csignal>
#include <iostream>

#include "base/size_text.h"
#include "cli/output.h"
#include "cli/top/cards.h"
#include "cli/top/commands.h"

namespace vram::cli {
namespace {

const char* why_not_trimmed(vramp_process_state state) {
  if (state == VRAMP_STOPPED) return " is stopped: let it continue first";
  return state == VRAMP_SILENT ? " does not answer" : " runs another version of vramalloc";
}

[[noreturn]] void fail_to_find(int pid, const std::string& process) {
  if (kill(pid, 0) == 0) {
    throw UsageError(process +
                     " shares no device that is visible here. It must have been started with "
                     "VRAMALLOC_CONF=share:on or 'vramalloc run --share', and have used a device. "
                     "Name the program that 'vramalloc top' shows, not what launched it");
  }
  throw UsageError(errno == EPERM ? process + " belongs to another user"
                                  : "there is no " + process);
}

}  // namespace

ExitCode run_trim(int pid) {
  if (pid <= 0) throw UsageError("a process id is a positive number");
  const std::string process = "process " + std::to_string(pid);
  const int devices = static_cast<int>(top::device_names().size());
  bool is_found = false;
  ExitCode code = ExitCode::kSuccess;
  for (int device = 0; device < devices; ++device) {
    vramp_trimmed trimmed{};
    top::require_ok(vramp_trim_process(&trimmed, device, pid));
    if (trimmed.state == VRAMP_NOT_SHARING) continue;
    is_found = true;
    const std::string subject = "device " + std::to_string(device) + ": " + process;
    if (trimmed.state != VRAMP_SHARING) {
      print_error(subject + why_not_trimmed(trimmed.state));
      code = ExitCode::kError;
      continue;
    }
    std::cout << subject << " gave back " << readable_size(trimmed.released) << " and keeps "
              << readable_size(trimmed.reserved);
    if (trimmed.not_yet != 0) {
      std::cout << ", of which " << readable_size(trimmed.not_yet)
                << " is freed but awaits queued work, a graph or an importer";
    }
    std::cout << '\n';
  }
  if (!is_found) fail_to_find(pid, process);
  return code;
}

}  // namespace vram::cli
