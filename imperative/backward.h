// The steps of a backward pass, for NDArray::Backward and for tracing one.
#pragma once

#include <memory>
#include <span>

#include "tally/imperative/backprop.h"

namespace tally::internal {

using Nodes = RecycledVector<std::shared_ptr<TapeNode>>;

// All that `heads` depend on, each node before its inputs. Throws InvalidArgument if one has been
// released, or if what it saved has changed.
Nodes DifferentiableNodes(std::span<const TapeLink> heads);

Label HeadGradientLabel(const TapeNode& node);

// Carries the gradients in `sums` through `nodes` to the leaves. Recording must be paused.
void Propagate(const Nodes& nodes, GradientSums& sums, bool retain_graph);

// Whether this thread's last Backward was in `runtime`, began at `time` or later, and threw.
bool BackwardThrewSince(const RuntimeState& runtime, uint64_t time);

}  // namespace tally::internal
