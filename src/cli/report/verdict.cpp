#include <algorithm>

#include "base/format.h"
#include "cli/report/findings.h"

namespace vram::cli {
namespace {

bool ran_on_vramalloc(const Trace& trace) {
  return trace.format == TraceFormat::kSnapshot ||
         (trace.format == TraceFormat::kTrace && !trace.reserved.empty());
}

// Programs catch a refusal and try again with less.
bool went_on_after_failure(const Trace& trace) {
  return std::ranges::any_of(std::span(trace.rows).subspan(trace.last_failure->moment),
                             [](const TraceRow& row) { return row.op == TraceOp::kAlloc; });
}

// If not, what the job did before the recording is spared the simulation, and a saving means
// little.
bool shows_the_cause_of_reserved(const Trace& trace, const Summary& summary) {
  if (summary.earlier_bytes > trace.peak_requested_bytes / 2) return false;
  return summary.earlier_bytes == 0 || trace.reserved.empty() ||
         trace.reserved.front().bytes < summary.peak_reserved_bytes;
}

std::string verdict_on_failure(const Findings& findings) {
  const Trace::Failure& failure = *findings.trace.last_failure;
  const std::optional<Simulation::Fit>& fit = findings.simulation.fit();
  const std::string start =
      formatted("The job {} out of memory asking for {} with {} in use",
                went_on_after_failure(findings.trace) ? "went on after running" : "ran",
                readable_size(failure.bytes), readable_size(failure.live_bytes));
  if (!fit) return start + "; give --capacity to learn whether vramalloc would have fitted it.";
  const std::string room = readable_size(fit->room_bytes);
  if (fit->is_users_question) {
    return formatted("{}; with vramalloc that {} in {} (simulated).", start,
                     fit->fits ? "fits" : "does not fit", room);
  }
  if (failure.bytes > saturating_sub(fit->room_bytes, failure.live_bytes)) {
    return formatted("{}: together more than the {} it could have, so no allocator would help.",
                     start, room);
  }
  if (ran_on_vramalloc(findings.trace)) {
    return formatted("{} of {}, so the rest was in other hands or could not be reused yet.", start,
                     room);
  }
  return fit->fits
             ? formatted("{} of {}; with vramalloc that request would have fitted (simulated).",
                         start, room)
             : formatted("{} of {}; it would not have fitted with vramalloc either (simulated).",
                         start, room);
}

std::string against_reserved(uint64_t needed, uint64_t reserved) {
  if (needed == reserved) return "the same";
  return formatted("{}, which is {} {}", readable_size(needed),
                   readable_size(std::max(needed, reserved) - std::min(needed, reserved)),
                   needed < reserved ? "less" : "more");
}

}  // namespace

std::string verdict_of(const Findings& findings) {
  const auto& [file, trace, summary, simulation] = findings;
  if (trace.last_failure) return verdict_on_failure(findings);
  std::string start = "The job used " + readable_size(trace.peak_requested_bytes) +
                      (trace.event_at(trace.rows.size()) == 0 ? "" : " at its peak");
  if (findings.has_sound_reserved()) {
    start +=
        formatted(" and {} reserved {}", ran_on_vramalloc(trace) ? "vramalloc" : "its allocator",
                  readable_size(*summary.peak_reserved_bytes));
  }
  if (const std::optional<Simulation::Fit>& fit = simulation.fit()) {
    return formatted("{}; with vramalloc it {} in {} (simulated).", start,
                     fit->fits ? "fits" : "does not fit", readable_size(fit->room_bytes));
  }
  const std::optional<uint64_t> needed = simulation.peak_physical_bytes();
  if (!needed || ran_on_vramalloc(trace)) return start + ".";
  if (!shows_the_cause_of_reserved(trace, summary)) {
    return formatted("{}; vramalloc would take {} at best (simulated).", start,
                     readable_size(*needed));
  }
  return formatted("{}; vramalloc would take {} (simulated).", start,
                   findings.has_sound_reserved()
                       ? against_reserved(*needed, *summary.peak_reserved_bytes)
                       : readable_size(*needed));
}

}  // namespace vram::cli
