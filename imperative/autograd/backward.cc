#include "tally/imperative/autograd/backward.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "tally/imperative/builtin/basic_ops.h"
#include "tally/imperative/record.h"

namespace tally {
namespace internal {
namespace {

using Status = GradientSlot::Status;

constexpr size_t kUsualNodes = 60;  // Room for a small net, whose time would show each regrowth.

struct Pass {
  uint64_t runtime_id = 0;
  uint64_t time = 0;
};

// This thread's last, unless that ran to its end. Plain numbers, which stay usable during exit.
thread_local Pass unfinished_pass;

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

// Until the pass has ended, no optimizer may use a gradient that it leads to.
void OpenSlots(const Nodes& nodes, uint64_t time, bool accumulate) {
  for (const auto& node : nodes) {
    if (!node->slot) continue;
    if (!node->slot->gradient.defined()) {
      Reject("Backward inside a captured function cannot reach what was recorded before it; ",
             "Detach the argument '", node->label.Path(), "', or compute it inside");
    }
    if (accumulate && node->slot->status == Status::kIncomplete) {
      Reject("Backward: an earlier Backward threw, and left a part of the gradient of ",
             node->label.Path(), "; call ZeroGrad, or do not accumulate");
    }
  }
  for (const auto& node : nodes) {
    if (!node->slot) continue;
    SetStatus(node->slot, Status::kIncomplete);
    node->slot->reached_at = time;
  }
}

Label BackwardLabel(const TapeNode& node, std::string_view suffix) {
  Label label = node.label;
  label.suffix = suffix;
  label.role = Role::kActivationGradient;
  return label;
}

NDArray FirstGradient(const NDArray& head, const NDArray* given, const Nodes& nodes) {
  const OpScope scope(HeadGradientLabel(*StateOf(head).link.node));
  // With `head` as an input, so that a loss that failed fails every gradient.
  if (given == nullptr) return Apply(FillOp(SpecOf(head).Compacted(), 1), {}, head);
  const bool will_be_overwritten = std::ranges::any_of(nodes, [&](const auto& node) {
    return node->slot && StateOf(node->slot->gradient).buffer == StateOf(*given).buffer;
  });
  return will_be_overwritten ? Apply(CopyOp(given->dtype()), {}, *given) : *given;
}

void RequireHeadGradient(const ArrayState& head, const ArrayState& gradient) {
  if (gradient.spec.dtype != head.spec.dtype || gradient.spec.shape != head.spec.shape ||
      gradient.device != head.device) {
    Reject("Backward: the head gradient is ", gradient.spec.dtype, " ", gradient.spec.shape, " on ",
           gradient.device->name, ", but ", head.name.view(), " is ", head.spec.dtype, " ",
           head.spec.shape, " on ", head.device->name);
  }
}

// Without a `head_gradient`, from ones.
void RunBackward(const NDArray& array, const NDArray* head_gradient, BackwardOptions options) {
  const ArrayState& head = StateOf(array);
  const uint64_t time = NextTapeTime(head.device->runtime);
  unfinished_pass = {head.device->runtime.id, time};
  if (!head.link.node || head.link.node->slot) {
    Reject("Backward: ", head.name.view(), " was not recorded; compute it while a Record lives, ",
           "from a parameter or an array with AttachGrad");
  }
  const Nodes nodes = DifferentiableNodes({&head.link, 1});
  RequireCurrentHistory(head);
  if (head_gradient != nullptr) RequireHeadGradient(head, StateOf(*head_gradient));
  OpenSlots(nodes, time, options.accumulate);

  const PauseRecording pause;
  using Leaves = GradientSums::Leaves;
  GradientSums sums(options.accumulate ? Leaves::kAccumulate : Leaves::kOverwrite);
  sums.Add(head.link, FirstGradient(array, head_gradient, nodes));
  const auto propagate = [&](NodeSpan part) { Propagate(part, sums, options.retain_graph); };
  if (BackwardDriver* driver = head.device->runtime.backward_driver) {
    driver->Drive(nodes, propagate);
  } else {
    propagate(nodes);
  }
  for (const auto& node : nodes) {
    if (node->slot) SetStatus(node->slot, Status::kFresh);
  }
  unfinished_pass = {};
}

}  // namespace

// Takes the latest link first. By then all that use it have come, so its repeats follow at once.
Nodes DifferentiableNodes(std::span<const TapeLink> heads) {
  const auto order = [](const TapeLink* link) { return std::pair(link->node->time, link->output); };
  RecycledVector<const TapeLink*> frontier;
  Nodes nodes;
  Nodes leaves;
  RecycledSet<const TapeNode*> seen_leaves(kUsualNodes);
  frontier.reserve(kUsualNodes);
  nodes.reserve(kUsualNodes);
  leaves.reserve(kUsualNodes);
  const auto visit = [&](const TapeLink& link) {
    if (!link.node) return;
    if (link.node->slot) {
      if (seen_leaves.insert(link.node.get()).second) leaves.push_back(link.node);
      return;
    }
    frontier.push_back(&link);
    std::ranges::push_heap(frontier, {}, order);
  };
  std::ranges::for_each(heads, visit);
  for (LinkKey previous; !frontier.empty();) {
    std::ranges::pop_heap(frontier, {}, order);
    const TapeLink& link = *frontier.back();
    frontier.pop_back();
    if (std::exchange(previous, KeyOf(link)) == KeyOf(link)) continue;
    const auto& [node, output] = link;
    if (nodes.empty() || nodes.back() != node) {
      RequireDifferentiable(*node);
      nodes.push_back(node);
    }
    for (int input = 0; input < std::ssize(node->inputs); ++input) {
      if (node->rule->Connects(output, input)) visit(node->inputs[input]);
    }
  }
  std::ranges::move(leaves, std::back_inserter(nodes));
  return nodes;
}

Label HeadGradientLabel(const TapeNode& node) { return BackwardLabel(node, "_head_grad"); }

void Propagate(NodeSpan nodes, GradientSums& sums, bool retain_graph) {
  for (const auto& node : nodes) {
    if (node->slot) continue;
    RequireDifferentiable(*node);  // Again: this pass may have overwritten a saved gradient.
    const OpScope scope(BackwardLabel(*node, "_backward"));
    Backprop backprop(*node, sums);
    node->rule->Gradient(backprop);
    if (retain_graph) continue;
    node->rule.reset();
    node->saved.clear();
    node->inputs.clear();
  }
}

bool BackwardThrewSince(const RuntimeState& runtime, uint64_t time) {
  return unfinished_pass.time >= time && unfinished_pass.runtime_id == runtime.id;
}

}  // namespace internal

void NDArray::Backward(BackwardOptions options) const {
  internal::RunBackward(*this, nullptr, options);
}

void NDArray::Backward(const NDArray& head_gradient, BackwardOptions options) const {
  internal::RunBackward(*this, &head_gradient, options);
}

}  // namespace tally
