#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

#include "tally/imperative/backprop.h"
#include "tally/imperative/basic_ops.h"
#include "tally/imperative/record.h"

namespace tally {
namespace internal {
namespace {

using Nodes = std::vector<std::shared_ptr<TapeNode>>;
using Status = GradientSlot::Status;

// All that `head` depends on, each node before its inputs.
Nodes Reachable(const std::shared_ptr<TapeNode>& head) {
  Nodes nodes = {head};
  absl::flat_hash_set<const TapeNode*> seen = {head.get()};
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const TapeLink& input : nodes[i]->inputs) {
      if (input.node && seen.insert(input.node.get()).second) nodes.push_back(input.node);
    }
  }
  std::ranges::sort(nodes, std::greater(), &TapeNode::time);
  return nodes;
}

void RequireDifferentiable(const TapeNode& node) {
  if (!node.rule) {
    Reject("Backward: an earlier Backward has released ", node.label.Path(),
           "; Detach what is carried between steps, or set retain_graph");
  }
  for (const SavedArray& saved : node.saved) {
    if (saved.version == StateOf(saved.array).buffer->version()) continue;
    Reject(node.label.Describe(node.rule->name()), ": Backward needs its ",
           saved.is_output ? "output" : "input", " '", saved.array.name(),
           "', which has been changed in place since it was recorded at ", node.label.Source());
  }
}

Label BackwardLabel(const TapeNode& node, std::string_view suffix) {
  Label label = node.label;
  label.suffix = suffix;
  label.role = Role::kActivationGradient;
  return label;
}

// Until the pass has ended, no optimizer may use a gradient that it leads to. Returns those that it
// will make whole: adding to what a failed pass left does not.
std::vector<GradientSlot*> OpenSlots(const Nodes& nodes, uint64_t time, bool accumulate) {
  std::vector<GradientSlot*> slots;
  for (const auto& node : nodes) {
    GradientSlot* slot = node->slot.get();
    if (slot == nullptr) continue;
    if (!accumulate || slot->status != Status::kIncomplete) slots.push_back(slot);
    slot->status = Status::kIncomplete;
    slot->reached_at = time;
  }
  return slots;
}

void RequireHeadGradient(const ArrayState& head, const ArrayState& gradient) {
  if (gradient.spec.dtype != head.spec.dtype || gradient.spec.shape != head.spec.shape ||
      gradient.device != head.device) {
    Reject("Backward: the head gradient is ", gradient.spec.dtype, " ", gradient.spec.shape, " on ",
           gradient.device->name, ", but ", head.name.view(), " is ", head.spec.dtype, " ",
           head.spec.shape, " on ", head.device->name);
  }
}

void Differentiate(TapeNode& node, GradientSums& sums) {
  RequireDifferentiable(node);  // Again: this pass may have overwritten a saved gradient.
  const LabelGuard guard(BackwardLabel(node, "_backward"));
  Backprop backprop(node, sums);
  node.rule->Gradient(backprop);
}

// Without a `head_gradient`, from ones.
void RunBackward(const ArrayState& head, const NDArray* head_gradient, BackwardOptions options) {
  if (!head.link.node || head.link.node->slot) {
    Reject("Backward: ", head.name.view(), " was not recorded; compute it while a Record lives, ",
           "from a parameter or an array with AttachGrad");
  }
  const Nodes nodes = Reachable(head.link.node);
  const std::vector<GradientSlot*> slots =
      OpenSlots(nodes, NextTapeTime(head.device->runtime), options.accumulate);
  for (const auto& node : nodes) {
    if (!node->slot) RequireDifferentiable(*node);
  }
  RequireCurrentHistory(head);
  if (head_gradient != nullptr) RequireHeadGradient(head, StateOf(*head_gradient));

  const PauseRecording pause;
  GradientSums sums(options.accumulate);
  {
    const LabelGuard guard(BackwardLabel(*head.link.node, "_head_grad"));
    sums.Add(head.link, head_gradient != nullptr
                            ? *head_gradient
                            : Filled(*head.device, head.spec.Compacted(), 1, {}));
  }
  for (const auto& node : nodes) {
    if (node->slot) continue;
    Differentiate(*node, sums);
    if (options.retain_graph) continue;
    node->rule.reset();
    node->saved.clear();
    node->inputs.clear();
  }
  for (GradientSlot* slot : slots) slot->status = Status::kFresh;
}

}  // namespace
}  // namespace internal

void NDArray::Backward(BackwardOptions options) const {
  internal::RunBackward(internal::StateOf(*this), nullptr, options);
}

void NDArray::Backward(const NDArray& head_gradient, BackwardOptions options) const {
  internal::RunBackward(internal::StateOf(*this), &head_gradient, options);
}

}  // namespace tally
