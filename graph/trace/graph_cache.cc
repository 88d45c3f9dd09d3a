#include "tally/graph/trace/graph_cache.h"

#include <algorithm>
#include <iostream>
#include <utility>

#include "tally/base/context.h"
#include "tally/base/message.h"
#include "tally/imperative/record.h"
#include "tally/profiler/scope.h"

namespace tally::internal {
namespace {

// A few evictions are a change of phase. This many mean that graphs are not being reused.
constexpr uint64_t kEvictionsBeforeWarning = 16;

std::string GraphKey(std::span<const NDArray> arguments, std::string_view bucket) {
  constexpr size_t kUsualBytes = 256;
  std::string key;
  key.reserve(kUsualBytes);
  const auto add = [&](auto... numbers) {
    (key.append(reinterpret_cast<const char*>(&numbers), sizeof numbers), ...);
  };
  // The scope is in the names that a graph reports.
  const SharedText path = CurrentScope();
  const std::string_view scope = path.view();
  add(context.recording, context.training, bucket.size(), scope.size());
  key.append(bucket).append(scope);
  for (const NDArray& argument : arguments) {
    const ArrayState& state = StateOf(argument);
    RequireInReach(state);
    const TapeNode* node = state.link.node.get();
    const Shape& shape = state.spec.shape;
    add(reinterpret_cast<uintptr_t>(state.device), state.spec.dtype, shape.rank(), node != nullptr,
        node != nullptr && node->slot);
    for (int axis = 0; axis < shape.rank(); ++axis) {
      add(shape[axis], shape[axis] > 1 ? state.spec.strides[axis] : 0);
    }
  }
  return key;
}

// A traced Step has chosen its parameters, also by what Backward calls outside it had reached.
bool IsStale(const Graph& graph) {
  if (graph.device && graph.training_setup != StateOf(*graph.device).runtime.training_setup)
    return true;
  return std::ranges::any_of(graph.slot_changes, [](const SlotChange& change) {
    return !change.reached && change.slot->status != change.before;
  });
}

std::vector<NDArray> CallDirectly(TracedFunction function, std::span<const NDArray> arguments) {
  std::vector<NDArray> handles(arguments.begin(), arguments.end());
  return function(handles);
}

}  // namespace

GraphCache::GraphCache(CaptureOptions options, std::source_location where)
    // The check names the very call that changed, so it needs them apart.
    : options_(options),
      tracing_{std::make_shared<SharedArenas>(), where, /*fuse=*/!options.check} {
  if (options.max_graphs == 0) Reject("Capture: max_graphs must be at least 1");
}

std::vector<NDArray> GraphCache::Call(TracedFunction function, std::span<const NDArray> arguments,
                                      std::string_view bucket) {
  if (CurrentTracer() != nullptr) return CallDirectly(function, arguments);
  const std::string key = GraphKey(arguments, bucket);
  std::shared_ptr<const Graph> graph = Find(key);
  if (!graph) {
    graph = TraceGraph(function, arguments, tracing_);
    Insert(key, graph);
  } else if (options_.check) {
    RequireSameGraph(*graph, *TraceGraph(function, arguments, tracing_));
  }
  auto outputs = ReplayGraph(graph, arguments);
  return outputs ? std::move(*outputs) : CallDirectly(function, arguments);
}

std::shared_ptr<const Graph> GraphCache::Find(const std::string& key) {
  const std::scoped_lock lock(mutex_);
  for (auto [entry, end] = entries_.equal_range(key); entry != end; ++entry) {
    if (IsStale(*entry->second.graph)) continue;
    entry->second.used_at = ++hits_ + misses_;
    return entry->second.graph;
  }
  ++misses_;
  return nullptr;
}

void GraphCache::Insert(const std::string& key, std::shared_ptr<const Graph> graph) {
  const std::scoped_lock lock(mutex_);
  for (auto [entry, end] = entries_.equal_range(key); entry != end; ++entry) {
    if (!IsStale(*entry->second.graph)) return;  // Another thread has traced it meanwhile.
  }
  entries_.emplace(key, Entry{std::move(graph), hits_ + misses_});
  if (entries_.size() <= options_.max_graphs) return;
  entries_.erase(std::min_element(entries_.begin(), entries_.end(), [](auto& a, auto& b) {
    return a.second.used_at < b.second.used_at;
  }));
  if (++evictions_ != kEvictionsBeforeWarning) return;
  std::cerr << Message("tally: warning: the graph cache of ",
                       Label{.where = tracing_.where}.Source(), " keeps missing (", misses_,
                       " misses, ", hits_, " hits), so calls are ",
                       "traced again. Reuse bucket keys, pad inputs to fewer shapes, or raise ",
                       "max_graphs from ", options_.max_graphs, ".\n");
}

void GraphCache::Clear() {
  const std::scoped_lock lock(mutex_);
  entries_.clear();
}

CaptureStats GraphCache::stats() const {
  const std::scoped_lock lock(mutex_);
  return {.entries = entries_.size(), .hits = hits_, .misses = misses_};
}

}  // namespace tally::internal
