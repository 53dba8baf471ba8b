// The random program's captures, graphs and private pools. Other steps go on, on other streams,
// while a capture is open.

#include <algorithm>
#include <utility>

#include "api/model/random_program.h"
#include "api/support/faults.h"

namespace vram::test {
namespace {

constexpr size_t kMostGraphs = 3;

}  // namespace

void RandomProgram::begin_or_end_capture() {
  if (!settings_.graphs) return;
  if (capture_) {
    end_the_capture();
    return;
  }
  if (graphs_.size() == kMostGraphs) destroy_graph(graphs_.begin());
  const int device = choose_device();
  Capture capture{.origin = choose_lane(device), .launcher = raw_stream(device)};
  const Stream& origin = lanes_[capture.origin];
  // The graph may read blocks that this stream filled earlier.
  if (choices_.one_in(2)) {
    order(origin, capture.launcher);
    capture.follows_origin = true;
  }
  // Every capture is announced, because the program also frees with no stream.
  announce_capture(origin);
  begin_capture({origin.raw, origin.device, origin.context},
                static_cast<CUstreamCaptureMode>(choices_.below(3)));
  if (choices_.one_in(2)) {
    capture.branch = capture.origin ^ (1 + choices_.below(kLanesPerDevice - 1));
    announce_capture(lanes_[*capture.branch]);
    order(origin, lanes_[*capture.branch]);
  }
  capture_ = std::move(capture);
}

void RandomProgram::work_in_capture() {
  if (!capture_) return;
  Capture& capture = *capture_;
  const size_t lane = capture.branch && choices_.one_in(2) ? *capture.branch : capture.origin;
  const Stream& stream = lanes_[lane];
  const size_t what = choices_.below(8);
  if (what < 4 || capture.blocks.empty()) {
    if (const std::optional<Block> block =
            try_request(request_for(choose_size(), stream), stream)) {
      capture.blocks.push_back(
          {.block = *block, .device = stream.device, .home = lane, .only_for_a_graph = true});
    }
  } else if (what < 7) {
    std::swap(choices_.among(capture.blocks), capture.blocks.back());
    const Held held = capture.blocks.back();
    capture.blocks.pop_back();
    shadow_.remove(held.block);
    verify(held.block, lanes_[held.home]);
    if (lane != held.home) record_use(held.block, lanes_[held.home]);
    release_unread(held.block, stream);
  } else if (capture.follows_origin) {
    const auto input = std::find_if(held_.begin(), held_.end(), [&](const Held& held) {
      return held.home == capture.origin && !held.only_for_a_graph;
    });
    if (input == held_.end()) return;
    const Held held = *input;
    held_.erase(input);
    shadow_.remove(held.block);
    touch(held.block, stream);
    if (!held.was_shared) verify(held.block, stream);
    release_unread(held.block, stream);
  }
}

void RandomProgram::end_the_capture() {
  const Capture capture = *std::exchange(capture_, std::nullopt);
  const Stream& origin = lanes_[capture.origin];
  for (const Held& held : capture.blocks) {
    verify(held.block, lanes_[held.home]);
    held_.push_back(held);
  }
  if (capture.branch) order(lanes_[*capture.branch], origin);
  if (choices_.one_in(8)) {
    ruin_capture(origin);
    end_ruined_capture(origin);
    destroy(capture.launcher);
  } else {
    CUgraph graph = end_capture(origin);
    const InContext scope(origin.context);
    graphs_.push_back({graph, instantiate(graph), capture.launcher});
  }
  if (capture.branch) announce_capture_end(lanes_[*capture.branch]);
}

void RandomProgram::launch_or_destroy_graph() {
  if (graphs_.empty()) return;
  const auto graph =
      std::next(graphs_.begin(), static_cast<ptrdiff_t>(choices_.below(graphs_.size())));
  const size_t what = choices_.below(4);
  if (what == 0) {
    destroy_graph(graph);
  } else if (what == 1 && graph->graph != nullptr) {
    ok(cuGraphDestroy(std::exchange(graph->graph, nullptr)));
  } else {
    launch(graph->executable, graph->launcher);
    ++tally_.launches;
  }
}

void RandomProgram::destroy_graph(std::list<Graph>::iterator graph) {
  if (graph->graph != nullptr) ok(cuGraphDestroy(graph->graph));
  ok(cuGraphExecDestroy(graph->executable));
  destroy(graph->launcher);
  graphs_.erase(graph);
}

void RandomProgram::replace_pool() {
  if (!settings_.graphs) return;
  const int device = choose_device();
  vram_pool*& pool = pools_.at(device);
  if (pool == nullptr) {
    ok(despite_faults([&] { return vram_pool_create(&pool, device); }));
  } else {
    ok(despite_faults([&] { return vram_pool_release(pool); }));
    pool = nullptr;
  }
}

}  // namespace vram::test
