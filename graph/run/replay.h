#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "tally/graph/trace/graph.h"

namespace tally::internal {

// Runs `graph`, which must be valid for `arguments`, and records the call if an output is recorded.
// If the budget is too small, nothing has run. It declines a call that would write to memory that
// it gets twice, which the trace took for two arrays.
std::optional<std::vector<NDArray>> ReplayGraph(const std::shared_ptr<const Graph>& graph,
                                                std::span<const NDArray> arguments);

}  // namespace tally::internal
