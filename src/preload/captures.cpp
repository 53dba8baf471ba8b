#include "preload/captures.h"

#include "preload/notices.h"
#include "preload/release.h"
#include "preload/session.h"

namespace vram::preload {
namespace {

// Nothing can go back to the driver during a capture, and the program may need the room.
void shed_cache(Session& session, int device) {
  constexpr uint64_t kDevicePerKeptByte = 200;
  size_t total = 0;
  const std::optional<vram_stats> stats = session.stats(device);
  if (!stats || session.driver.total_memory(&total, device) != CUDA_SUCCESS) return;
  const uint64_t idle = stats->cached.current + stats->pending.current - stats->pinned.current;
  if (idle > total / kDevicePerKeptByte) session.library.release_idle(nullptr, device);
  session.publish_totals();
}

void finish(Session& session, const Capture& capture) {
  session.in_context(capture.place.context, [&] {
    session.library.capture_end(capture.place.device, capture.stream);
    return CUDA_SUCCESS;
  });
  session.contexts.end_capture(capture);
  release_deferred(session);
}

std::optional<Capture> capture_begun_on(Session* session, CUstream stream) {
  CUcontext current = nullptr;
  if (session == nullptr) return std::nullopt;
  if (stream == CU_STREAM_PER_THREAD) session->driver.get_current(&current);
  return session->contexts.find_capture(stream, current);
}

}  // namespace

std::optional<ExpectedCapture> expect_capture(CUstream stream) {
  Session* const session = Session::get();
  if (session == nullptr || !session->settings.caches || session->is_capturing(stream)) {
    return std::nullopt;
  }
  const std::optional<Place> place = session->place_of(stream);
  if (!place) return std::nullopt;
  const Capture capture{stream, *place};
  session->contexts.begin_capture(capture);
  if (session->serves()) shed_cache(*session, place->device);
  return ExpectedCapture{capture,
                         session->library.capture_begin(place->device, stream, nullptr) == VRAM_OK};
}

void settle_capture(const ExpectedCapture& expected, bool has_begun) {
  Session& session = *Session::existing();
  if (!has_begun) {
    finish(session, expected.capture);
  } else if (!expected.is_announced) {
    stop_serving(std::string("a capture cannot be followed: ") + session.library.last_error());
  }
}

// A call that fails may or may not have ended the capture.
CUresult end_capture(PFN_cuStreamEndCapture_v10000 original, CUstream stream, CUgraph* graph) {
  Session* const session = Session::existing();
  const std::optional<Capture> capture = capture_begun_on(session, stream);
  const CUresult result = original(stream, graph);
  if (capture && !session->is_capturing(stream)) finish(*session, *capture);
  return result;
}

// Nobody could end the capture afterwards, and frees would be held for ever.
CUresult destroy_stream(PFN_cuStreamDestroy_v4000 original, CUstream stream) {
  Session* const session = stream != CU_STREAM_PER_THREAD ? Session::existing() : nullptr;
  if (capture_begun_on(session, stream)) {
    CUgraph graph = nullptr;
    if (end_capture(session->driver.end_capture, stream, &graph) == CUDA_SUCCESS) {
      session->driver.destroy_graph(graph);
    }
  }
  return original(stream);
}

}  // namespace vram::preload
