#include <algorithm>
#include <chrono>
#include <climits>
#include <thread>

#include "sim/driver/execution.h"

namespace vramsim {
namespace {

constexpr std::chrono::milliseconds kLateness{10};

auto first_ready(World& w) {
  std::vector<UserObject*>& waiting = w.destructors.waiting;
  return std::find_if(waiting.begin(), waiting.end(), [&](const UserObject* object) {
    return w.timeline.finished(object->launches);
  });
}

bool any_ready(World& w) { return first_ready(w) != w.destructors.waiting.end(); }

void run_destructors(World& w) {
  Destructors& state = w.destructors;
  const auto wanted = [&] { return !process().torn_down && process().world == &w; };
  in_callback = true;
  std::unique_lock lock(process().mutex);
  while (wanted() && !state.waiting.empty()) {
    state.changed.wait_for(lock, kLateness, [&] { return state.drainers > 0 && any_ready(w); });
    while (wanted() && any_ready(w)) {
      const auto it = first_ready(w);
      UserObject& object = **it;
      state.waiting.erase(it);
      // The destructor is how a program learns that the launches have finished.
      w.timeline.learn(object.launches);
      state.running = true;
      lock.unlock();
      object.destroy(object.pointer);
      lock.lock();
      state.running = false;
      w.objects.remove(object);
    }
    state.changed.notify_all();
  }
  state.thread_alive = false;
  state.changed.notify_all();
}

void destroy_if_unreferenced(World& w, UserObject& object) {
  if (object.own_references + object.graph_references != 0) return;
  w.destructors.waiting.push_back(&object);
  if (w.destructors.thread_alive) return;
  std::thread(run_destructors, std::ref(w)).detach();
  w.destructors.thread_alive = true;
}

bool valid_count(unsigned count) { return count != 0 && count <= INT_MAX; }

CUresult object_call(Function function, CUuserObject handle, unsigned count,
                     absl::FunctionRef<CUresult(World&, UserObject&)> body) {
  return call(function, [&](World& w) {
    UserObject* const object = w.objects.find(handle);
    if (object == nullptr || object->own_references + object->graph_references == 0) {
      return dead_handle(w, "user object", handle, CUDA_ERROR_INVALID_VALUE);
    }
    return valid_count(count) ? body(w, *object) : CUDA_ERROR_INVALID_VALUE;
  });
}

}  // namespace

void drop_graph_references(World& w, UserObject& object, uint64_t count, const Clock& launches) {
  object.graph_references -= count;
  w.timeline.merge(object.launches, launches);
  destroy_if_unreferenced(w, object);
}

void drain_destructors(World& w) {
  Destructors& state = w.destructors;
  const auto drained = [&] { return !state.thread_alive || (!state.running && !any_ready(w)); };
  if (drained()) return;
  ++state.drainers;
  state.changed.notify_all();
  std::unique_lock lock(process().mutex, std::adopt_lock);
  state.changed.wait(lock, drained);
  lock.release();
  --state.drainers;
}

}  // namespace vramsim

using namespace vramsim;

CUresult cuUserObjectCreate(CUuserObject* out, void* pointer, CUhostFn destroy, unsigned count,
                            unsigned flags) {
  return call("cuUserObjectCreate", [&](World& w) {
    if (out == nullptr || destroy == nullptr || !valid_count(count) ||
        flags != CU_USER_OBJECT_NO_DESTRUCTOR_SYNC) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    UserObject& object = w.objects.add();
    object.destroy = destroy;
    object.pointer = pointer;
    object.own_references = count;
    object.launches.clear();
    return give(out, w.objects.handle_of(object));
  });
}

CUresult cuUserObjectRetain(CUuserObject handle, unsigned count) {
  return object_call("cuUserObjectRetain", handle, count, [&](World&, UserObject& object) {
    object.own_references += count;
    return CUDA_SUCCESS;
  });
}

CUresult cuUserObjectRelease(CUuserObject handle, unsigned count) {
  return object_call("cuUserObjectRelease", handle, count, [&](World& w, UserObject& object) {
    if (count > object.own_references) return misuse(w, "more references than the caller owns");
    object.own_references -= count;
    destroy_if_unreferenced(w, object);
    return CUDA_SUCCESS;
  });
}

CUresult cuGraphRetainUserObject(CUgraph graph_handle, CUuserObject handle, unsigned count,
                                 unsigned flags) {
  return object_call("cuGraphRetainUserObject", handle, count, [&](World& w, UserObject& object) {
    Graph* const graph = w.graphs.find(graph_handle);
    if (graph == nullptr) return dead_handle(w, "graph", graph_handle, CUDA_ERROR_INVALID_VALUE);
    if (flags > CU_GRAPH_USER_OBJECT_MOVE) return CUDA_ERROR_INVALID_VALUE;
    if (flags == CU_GRAPH_USER_OBJECT_MOVE) {
      if (count > object.own_references) return misuse(w, "more references than the caller owns");
      object.own_references -= count;
    }
    object.graph_references += count;
    graph->objects[&object] += count;
    return CUDA_SUCCESS;
  });
}

CUresult cuGraphReleaseUserObject(CUgraph graph_handle, CUuserObject handle, unsigned count) {
  return object_call("cuGraphReleaseUserObject", handle, count, [&](World& w, UserObject& object) {
    Graph* const graph = w.graphs.find(graph_handle);
    if (graph == nullptr) return dead_handle(w, "graph", graph_handle, CUDA_ERROR_INVALID_VALUE);
    const auto held = graph->objects.find(&object);
    if (held == graph->objects.end() || count > held->second) {
      return misuse(w, "more references than the graph owns");
    }
    held->second -= count;
    if (held->second == 0) graph->objects.erase(held);
    drop_graph_references(w, object, count, {});
    return CUDA_SUCCESS;
  });
}
