#include <algorithm>

#include "sim/driver/execution.h"
#include "sim/driver/memory.h"

namespace vramsim {
namespace {

using References = std::map<UserObject*, uint64_t>;

CUresult find_whole_graph(World& w, CUgraph handle, Graph*& out) {
  out = w.graphs.find(handle);
  if (out == nullptr) return dead_handle(w, "graph", handle, CUDA_ERROR_INVALID_VALUE);
  return out->capturing ? misuse(w, "the graph is still being captured", CUDA_ERROR_ILLEGAL_STATE)
                        : CUDA_SUCCESS;
}

CUresult find_exec(World& w, CUgraphExec handle, Exec*& out) {
  out = w.execs.find(handle);
  return out ? CUDA_SUCCESS : dead_handle(w, "executable graph", handle, CUDA_ERROR_INVALID_VALUE);
}

References share(const References& references) {
  for (const auto& [object, count] : references) object->graph_references += count;
  return references;
}

void drop(World& w, References& references, const Clock& launches) {
  for (const auto& [object, count] : references) drop_graph_references(w, *object, count, launches);
  references.clear();
}

void check_pages(World& w, const Work& work) {
  for (const Touch& touch : work.touches) {
    const uint64_t pages = identify_pages(w, touch.range);
    // Memory that is gone altogether is reported when the work is queued.
    if (pages == touch.pages || pages == 0) continue;
    w.findings.add("graph", "the memory at %#" PRIx64 " is not the memory that was captured",
                   touch.range.begin);
  }
}

// Each branch gets a lane, so nodes are ordered by the graph's edges and by nothing else.
void launch(World& w, Exec& exec, Lane& trunk) {
  Timeline& timeline = w.timeline;
  timeline.order_after(trunk, exec.launches);
  timeline.push(trunk);
  const Clock start = timeline.tail(trunk);
  std::vector<Lane*> lanes{&trunk};
  std::vector<Clock> ends;
  ends.reserve(exec.nodes.size());
  for (const Node& node : exec.nodes) {
    while (lanes.size() <= node.branch) {
      lanes.push_back(&timeline.open_lane(trunk.stream_id, trunk.context_id, trunk.device, false));
      timeline.order_after(*lanes.back(), start);
    }
    Lane& lane = *lanes[node.branch];
    for (const uint32_t earlier : node.dependencies) timeline.order_after(lane, ends[earlier]);
    check_pages(w, node.work);
    enqueue(w, lane, *node.context, node.work);
    ends.push_back(timeline.tail(lane));
  }
  for (size_t branch = 1; branch < lanes.size(); ++branch) {
    timeline.order_after(trunk, *lanes[branch]);
    timeline.close_lane(*lanes[branch]);
  }
  timeline.push(trunk);
  exec.launches = timeline.tail(trunk);
  timeline.advance(trunk);
}

}  // namespace

void destroy_graph(World& w, Graph& graph) {
  drop(w, graph.objects, {});
  graph.nodes = {};
  w.graphs.remove(graph);
}

}  // namespace vramsim

using namespace vramsim;

CUresult cuGraphCreate(CUgraph* out, unsigned flags) {
  return call("cuGraphCreate", [&](World& w) {
    if (out == nullptr || flags != 0) return CUDA_ERROR_INVALID_VALUE;
    return give(out, w.graphs.handle_of(w.graphs.add()));
  });
}

CUresult cuGraphClone(CUgraph* out, CUgraph handle) {
  return call("cuGraphClone", [&](World& w) {
    if (out == nullptr) return CUDA_ERROR_INVALID_VALUE;
    Graph* graph = nullptr;
    SIM_TRY(find_whole_graph(w, handle, graph));
    Graph& clone = w.graphs.add();
    clone.nodes = graph->nodes;
    clone.objects = share(graph->objects);
    return give(out, w.graphs.handle_of(clone));
  });
}

CUresult cuGraphDestroy(CUgraph handle) {
  return call("cuGraphDestroy", [&](World& w) {
    Graph* graph = nullptr;
    SIM_TRY(find_whole_graph(w, handle, graph));
    destroy_graph(w, *graph);
    return CUDA_SUCCESS;
  });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* out, CUgraph handle,
                                     unsigned long long /*flags*/) {
  return call("cuGraphInstantiateWithFlags", [&](World& w) {
    if (out == nullptr) return CUDA_ERROR_INVALID_VALUE;
    Graph* graph = nullptr;
    SIM_TRY(find_whole_graph(w, handle, graph));
    Exec& exec = w.execs.add();
    exec.nodes = graph->nodes;
    exec.objects = share(graph->objects);
    exec.launches.clear();
    return give(out, w.execs.handle_of(exec));
  });
}

CUresult cuGraphLaunch(CUgraphExec handle, CUstream stream_handle) {
  return call("cuGraphLaunch", [&](World& w) {
    Exec* exec = nullptr;
    Stream* stream = nullptr;
    SIM_TRY(find_exec(w, handle, exec));
    SIM_TRY(find_stream(w, stream_handle, stream));
    SIM_TRY(refuse_if_capturing(w, *stream));
    SIM_TRY(order_implicitly(w, *stream));
    this_thread().stop_polling();
    launch(w, *exec, *stream->lane);
    return CUDA_SUCCESS;
  });
}

CUresult cuGraphExecDestroy(CUgraphExec handle) {
  return call("cuGraphExecDestroy", [&](World& w) {
    Exec* exec = nullptr;
    SIM_TRY(find_exec(w, handle, exec));
    drop(w, exec->objects, exec->launches);
    exec->nodes = {};
    w.execs.remove(*exec);
    return CUDA_SUCCESS;
  });
}
