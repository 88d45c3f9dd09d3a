// The steps of a backward pass, for NDArray::Backward and for tracing one.
#pragma once

#include <memory>
#include <span>

#include "absl/functional/function_ref.h"
#include "tally/imperative/autograd/backprop.h"

namespace tally::internal {

using Nodes = RecycledVector<std::shared_ptr<TapeNode>>;
using NodeSpan = std::span<const std::shared_ptr<TapeNode>>;

// All that `heads` depend on, each node before its inputs. Throws InvalidArgument if one has been
// released, or if what it saved has changed.
Nodes DifferentiableNodes(std::span<const TapeLink> heads);

Label HeadGradientLabel(const TapeNode& node);

// Carries the gradients in `sums` through `nodes` to the leaves. Recording must be paused.
void Propagate(NodeSpan nodes, GradientSums& sums, bool retain_graph);

// Takes over a runtime's backward passes, to use some gradients while others are yet to come.
class BackwardDriver : public BackwardHook {
 public:
  // Calls `propagate` on consecutive parts of `nodes`, until it has had them all.
  virtual void Drive(NodeSpan nodes, absl::FunctionRef<void(NodeSpan)> propagate) = 0;

 protected:
  ~BackwardDriver() = default;
};

// Whether this thread's last Backward threw, and no later one has reached any of `slots`.
bool LastBackwardThrew(std::span<const std::shared_ptr<GradientSlot>> slots);

}  // namespace tally::internal
