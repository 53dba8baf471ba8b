// The history in Chrome's trace event format: a track of counters for each device, and a span for
// each block's life.

#include <unistd.h>

#include "base/format.h"
#include "explain/escape.h"
#include "explain/formats.h"
#include "explain/process.h"

namespace vram::explain {
namespace {

class ChromeTrace {
 public:
  explicit ChromeTrace(TextSink out) : out_(out) {}

  void add(const Event& event) {
    const std::string span =
        formatted(R"("cat":"device {}","id":"{:#x}")", event.device, event.address);
    if (event.kind == EventKind::kAlloc) {
      open_spans_[event.address] =
          formatted(R"("name":{},{})", json_string(holder_of(event)), span);
      emit(event.time_us, "b", open_spans_[event.address] + arguments_of(event));
    } else if (event.kind == EventKind::kFailure) {
      emit(event.time_us, "i", R"("name":"out of memory","s":"p")" + arguments_of(event));
    } else if (const auto open = open_spans_.extract(event.address)) {
      emit(event.time_us, "e", open.mapped());
    } else {
      emit(event.time_us, "i", R"("name":"free of an older block","s":"p")" + arguments_of(event));
    }
    emit(event.time_us, "C",
         formatted(R"("name":"device {}","args":{{"requested_bytes":{},"reserved_bytes":{}}})",
                   event.device, event.requested_after, event.reserved_after));
  }

  // Viewers draw a span with no end badly.
  void end_spans(uint64_t time_us) {
    for (const auto& [address, span] : open_spans_) {
      emit(time_us, "e", span + R"(,"args":{"still_live":true})");
    }
  }

 private:
  void emit(uint64_t time_us, const char* phase, const std::string& members) {
    out_(
        formatted(",\n"
                  R"({{"ph":"{0}","ts":{1},"pid":{2},"tid":{2},{3}}})",
                  phase, time_us, pid_, members));
  }

  std::string call_site_of(const Event& event) {
    return event.stack != nullptr ? stacks_.call_site_of(*event.stack) : "";
  }

  std::string holder_of(const Event& event) {
    if (event.tag != nullptr) return event.tag->name;
    const std::string site = call_site_of(event);
    return site.empty() ? "block" : site;
  }

  std::string arguments_of(const Event& event) {
    std::string json = formatted(
        R"(,"args":{{"device":{},"requested_bytes":{},"stream":"{}")", event.device, event.bytes,
        event.stream == kNoStream ? "none" : formatted("{:#x}", event.stream));
    if (event.tag != nullptr) json += R"(,"tag":)" + json_string(event.tag->name);
    if (event.stack != nullptr) json += R"(,"call_site":)" + json_string(call_site_of(event));
    return json + "}";
  }

  TextSink out_;
  int pid_ = getpid();
  StackReader stacks_;
  std::map<uint64_t, std::string> open_spans_;
};

}  // namespace

void write_chrome_trace(TextSink out) {
  std::deque<Event> history;
  uint64_t now_us = 0;
  with_ledger([&](const Ledger& ledger) {
    history = ledger.history();
    now_us = ledger.now_us();
  });
  out(formatted(R"({{{},"traceEvents":[)"
                "\n"
                R"({{"ph":"M","name":"process_name","pid":{},"args":{{"name":"vramalloc"}}}})",
                identity_json(), getpid()));
  ChromeTrace trace(out);
  for (const Event& event : history) trace.add(event);
  trace.end_spans(now_us);
  out("\n]}\n");
}

}  // namespace vram::explain
