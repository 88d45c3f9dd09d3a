#include "tally/graph/trace/graph_cache.h"

#include <algorithm>
#include <atomic>
#include <iostream>
#include <utility>

#include "tally/base/context.h"
#include "tally/base/heap.h"
#include "tally/base/message.h"

namespace tally::internal {
namespace {

// A few evictions are a change of phase. This many mean that graphs are not being reused.
constexpr uint64_t kEvictionsBeforeWarning = 16;

// Enough for a loop that trains and evaluates, however large its graphs are.
constexpr ptrdiff_t kGraphsAlwaysKept = 2;

std::atomic<uint64_t> graph_uses = 0;

size_t GraphCacheBytes(const RuntimeOptions& options) {
  if (options.graph_cache_bytes != 0) return options.graph_cache_bytes;
  return options.memory_budget == 0 ? size_t{64} << 20
                                    : (size_t{12} << 20) + options.memory_budget / 100;
}

std::vector<NDArray> CallDirectly(TracedFunction function, std::span<const NDArray> arguments) {
  std::vector<NDArray> handles(arguments.begin(), arguments.end());
  return function(handles);
}

}  // namespace

GraphCache::GraphCache(CaptureOptions options, std::source_location where)
    : family_(std::make_shared<GraphFamily>(where, options)) {
  if (options.max_graphs == 0) Reject("Capture: max_graphs must be at least 1");
}

std::vector<NDArray> GraphCache::Call(TracedFunction function, std::span<const NDArray> arguments,
                                      std::string_view bucket) {
  return WithHeapErrors([&] {
    if (const auto graph = FindOrTrace(function, arguments, bucket)) {
      std::vector<NDArray> results(graph->outputs.size());
      if (ReplayGraph(graph, arguments, results)) return results;
    }
    return CallDirectly(function, arguments);
  });
}

void GraphCache::Call(TracedFunction function, std::span<const NDArray> arguments,
                      std::string_view bucket, std::span<NDArray> results) {
  WithHeapErrors([&] {
    const auto graph = FindOrTrace(function, arguments, bucket);
    if (graph && ReplayGraph(graph, arguments, results)) return;
    std::ranges::move(CallDirectly(function, arguments), results.begin());
  });
}

GraphCache::Key GraphCache::KeyOf(std::span<const NDArray> arguments, std::string_view bucket) {
  constexpr size_t kUsualBytes = 256;
  Key key;
  key.reserve(kUsualBytes);
  const auto add = [&](auto... numbers) {
    (key.append(reinterpret_cast<const char*>(&numbers), sizeof numbers), ...);
  };
  // The scope is in the names that a graph reports.
  const SharedText path = CurrentScope();
  const std::string_view scope = path.view();
  add(context.recording, context.training, context.autocast, bucket.size(), scope.size());
  key.append(bucket).append(scope);
  for (const NDArray& argument : arguments) {
    const ArrayState& state = StateOf(argument);
    state.buffer->RequireInReach();
    const TapeNode* node = UnguardedNodeOf(state);
    const GradientSlot* slot = node != nullptr ? node->slot.get() : nullptr;
    const Shape& shape = state.spec.shape;
    add(reinterpret_cast<uintptr_t>(state.device), state.spec.dtype, shape.rank(), node != nullptr,
        slot != nullptr, slot != nullptr && slot->incomplete.Get());
    for (int axis = 0; axis < shape.rank(); ++axis) {
      add(shape[axis], shape[axis] > 1 ? state.spec.strides[axis] : 0);
    }
  }
  return key;
}

std::shared_ptr<const Graph> GraphCache::FindOrTrace(TracedFunction function,
                                                     std::span<const NDArray> arguments,
                                                     std::string_view bucket) {
  if (context.tracer != nullptr || context.recomputation != nullptr) return nullptr;
  const Key key = KeyOf(arguments, bucket);
  std::shared_ptr<const Graph> graph = Find(key, arguments);
  if (!graph) {
    graph = TraceGraph(function, arguments, family_);
    Insert(key, arguments, graph);
    if (graph->device) KeepWithinBytes(StateOf(*graph->device).runtime);
  } else if (family_->options.check) {
    RequireSameGraph(*graph, *TraceGraph(function, arguments, family_));
  }
  return graph;
}

std::shared_ptr<const Graph> GraphCache::Find(const Key& key, std::span<const NDArray> arguments) {
  const std::scoped_lock lock(mutex_);
  for (auto [entry, end] = entries_.equal_range(key); entry != end; ++entry) {
    if (!entry->second.graph->IsValidFor(arguments)) continue;
    ++hits_;
    entry->second.used_at = ++graph_uses;
    return entry->second.graph;
  }
  ++misses_;
  return nullptr;
}

void GraphCache::Insert(const Key& key, std::span<const NDArray> arguments,
                        std::shared_ptr<const Graph> graph) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(entries_,
                [](const auto& entry) { return !entry.second.graph->guards.CanHoldAgain(); });
  for (auto [entry, end] = entries_.equal_range(key); entry != end; ++entry) {
    if (entry->second.graph->IsValidFor(arguments))
      return;  // Another thread has traced it meanwhile.
  }
  if (!graph->guards.CanHoldAgain()) {
    if (++single_uses_ != kEvictionsBeforeWarning) return;
    std::cerr << Message("tally: warning: every call of the graph of ", Source(),
                         " is traced again, ",
                         "because it shuffles, pushes a task, or makes or initializes parameters. "
                         "Do that outside.\n");
    return;
  }
  entries_.emplace(key, Entry{std::move(graph), ++graph_uses});
  if (entries_.size() <= family_->options.max_graphs) return;
  entries_.erase(std::ranges::min_element(entries_, {}, UsedAt));
  CountEviction(Message("max_graphs from ", family_->options.max_graphs));
}

void GraphCache::CountEviction(std::string_view limit) {
  if (++evictions_ != kEvictionsBeforeWarning) return;
  std::cerr << Message("tally: warning: the graph cache of ", Source(), " keeps missing (", misses_,
                       " misses, ", hits_, " hits), so calls are ",
                       "traced again. Reuse bucket keys, pad inputs to fewer shapes, or raise ",
                       limit, ".\n");
}

std::vector<std::shared_ptr<GraphCache>> GraphCache::Join(RuntimeState& runtime) {
  std::vector<std::shared_ptr<GraphCache>> caches;
  const std::scoped_lock lock(runtime.graph_caches_mutex);
  std::erase_if(runtime.graph_caches, [](const auto& cache) { return cache.expired(); });
  for (const auto& weak : runtime.graph_caches) {
    if (const auto cache = weak.lock())
      caches.push_back(std::static_pointer_cast<GraphCache>(cache));
  }
  if (std::ranges::find(caches, shared_from_this()) == caches.end()) {
    runtime.graph_caches.push_back(caches.emplace_back(shared_from_this()));
  }
  return caches;
}

void GraphCache::KeepWithinBytes(RuntimeState& runtime) {
  struct Candidate {
    uint64_t used_at;
    size_t bytes;
    GraphCache* cache;
  };
  const std::vector<std::shared_ptr<GraphCache>> caches = Join(runtime);
  std::vector<Candidate> candidates;
  size_t total = 0;
  for (const auto& cache : caches) {
    std::vector<Candidate> own;
    const std::scoped_lock lock(cache->mutex_);
    for (const auto& [key, entry] : cache->entries_) {
      if (!entry.graph->device || &StateOf(*entry.graph->device).runtime != &runtime) continue;
      total += own.emplace_back(entry.used_at, entry.graph->HostBytes(), cache.get()).bytes;
    }
    std::ranges::sort(own, {}, &Candidate::used_at);
    candidates.insert(candidates.end(), own.begin(),
                      own.end() - std::min(std::ssize(own), kGraphsAlwaysKept));
  }
  std::ranges::sort(candidates, {}, &Candidate::used_at);
  const size_t limit = GraphCacheBytes(runtime.options);
  for (const Candidate& oldest : candidates) {
    if (total <= limit) return;
    total -= oldest.bytes;
    const std::scoped_lock lock(oldest.cache->mutex_);
    std::erase_if(oldest.cache->entries_,
                  [&](const auto& entry) { return UsedAt(entry) == oldest.used_at; });
    oldest.cache->CountEviction(Message("the Runtime's graph_cache_bytes from ", limit));
  }
}

std::string GraphCache::Text() const {
  std::unique_lock lock(mutex_);
  if (entries_.empty()) return {};
  const auto graph = std::ranges::max_element(entries_, {}, UsedAt)->second.graph;
  lock.unlock();
  return graph->Text();
}

CaptureStats GraphCache::stats() const {
  const std::scoped_lock lock(mutex_);
  return {.entries = entries_.size(), .hits = hits_, .misses = misses_};
}

void RequireArity(size_t expected, size_t given) {
  if (given == expected) return;
  Reject("the captured function takes ", expected, " arrays, but was given ", given);
}

CapturedFunction::CapturedFunction(FlatFunction function, CaptureOptions options,
                                   std::source_location where)
    : function_(std::move(function)), graphs_(std::make_shared<GraphCache>(options, where)) {}

CapturedFunction::~CapturedFunction() = default;

std::vector<NDArray> CapturedFunction::Call(std::span<const NDArray> arguments,
                                            std::string_view bucket) {
  return graphs_->Call(function_, arguments, bucket);
}

void CapturedFunction::Call(std::span<const NDArray> arguments, std::string_view bucket,
                            std::span<NDArray> results) {
  graphs_->Call(function_, arguments, bucket, results);
}

CaptureStats CapturedFunction::stats() const { return graphs_->stats(); }

std::string CapturedFunction::GraphText() const { return graphs_->Text(); }

}  // namespace tally::internal
