#pragma once

#include <cstdint>
#include <memory>
#include <source_location>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "tally/engine/fork.h"
#include "tally/graph/capture.h"
#include "tally/graph/run/graph.h"

namespace tally::internal {

// The graphs of one function, by the value of all that a trace depends on. When it is full, it
// drops the one that was used longest ago. Thread-safe.
class GraphCache {
 public:
  GraphCache(CaptureOptions options, std::source_location where);

  // Replays the graph for this call, after tracing it if need be. Inside another trace, or if
  // the graph declines, it just calls `function`.
  std::vector<NDArray> Call(TracedFunction function, std::span<const NDArray> arguments,
                            std::string_view bucket);

  void Clear();
  CaptureStats stats() const;

 private:
  struct Entry {
    std::shared_ptr<const Graph> graph;
    uint64_t used_at = 0;
  };

  std::shared_ptr<const Graph> Find(const std::string& key);
  void Insert(const std::string& key, std::shared_ptr<const Graph> graph);

  const CaptureOptions options_;
  const TraceOptions tracing_;

  mutable RuntimeMutex<> mutex_;
  // A stale graph stays, because a program that freezes a block in every step comes back to it.
  std::unordered_multimap<std::string, Entry> entries_;
  uint64_t hits_ = 0;
  uint64_t misses_ = 0;
  uint64_t evictions_ = 0;
};

}  // namespace tally::internal
