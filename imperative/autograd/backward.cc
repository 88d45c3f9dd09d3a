#include <algorithm>
#include <iterator>
#include <utility>
#include <vector>

#include "tally/base/heap.h"
#include "tally/imperative/autograd/backprop.h"
#include "tally/imperative/builtin/basic_ops.h"
#include "tally/imperative/record.h"

namespace tally {
namespace internal {
namespace {

constexpr size_t kUsualNodes = 60;  // Room for a small net, whose time would show each regrowth.

void RequireDifferentiable(const TapeNode& node) {
  const auto is_gone = [](const SavedArray& saved) { return !saved.array.defined(); };
  if (!node.rule || std::ranges::any_of(node.saved, is_gone)) {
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

// Gives memory to each gradient that the pass leads to. No optimizer may use one until it has
// ended.
void OpenSlots(const Nodes& nodes, uint64_t time, bool accumulate) {
  for (const auto& node : nodes) {
    if (!node->slot) continue;
    if (!node->slot->gradient().defined()) {
      Reject("Backward inside a captured function cannot reach what was recorded before it; ",
             "Detach the argument '", node->label.Path(), "', or compute it inside");
    }
    if (accumulate && node->slot->dropped.Get()) {
      Reject("Backward: a captured step with keep_gradients = false has consumed the gradient of ",
             node->label.Path(), "; call ZeroGrad, or do not accumulate");
    }
    if (accumulate && node->slot->incomplete.Get()) {
      Reject("Backward: an earlier Backward threw, and left a part of the gradient of ",
             node->label.Path(), "; call ZeroGrad, or do not accumulate");
    }
  }
  for (const auto& node : nodes) {
    if (!node->slot) continue;
    node->slot->fresh.Set(false);
    node->slot->incomplete.Set(true);
    if (context.tracer == nullptr) node->slot->reached_at = time;
  }
}

// The flags are effects of a trace by themselves, but the time must be that of each replay.
void RepeatOnReplay(const Nodes& nodes, RuntimeState& runtime) {
  std::vector<std::weak_ptr<GradientSlot>> slots;
  for (const auto& node : nodes) {
    if (node->slot) slots.push_back(node->slot);
  }
  CurrentRecorder().ran_backward = true;
  context.tracer->OnEachReplay([slots = std::move(slots), &runtime] {
    const uint64_t time = NextTapeTime(runtime);
    for (const auto& weak : slots) {
      if (const auto slot = weak.lock()) slot->reached_at = time;
    }
    context.unfinished_backward = {};
  });
}

Label BackwardLabel(const TapeNode& node, const char* suffix) {
  Label label = node.label;
  label.suffix = suffix;
  label.role = Role::kActivationGradient;
  return label;
}

NDArray FirstGradient(const NDArray& head, const NDArray* given, const Nodes& nodes) {
  if (given == nullptr) return OnesForHead(head);
  const OpScope scope(HeadGradientLabel(*NodeOf(head)));
  const bool will_be_overwritten = std::ranges::any_of(nodes, [&](const auto& node) {
    return node->slot && StateOf(node->slot->gradient()).buffer == StateOf(*given).buffer;
  });
  if (!will_be_overwritten && given->dtype() == head.dtype()) return *given;
  return Apply(CopyOp(head.dtype()), {}, *given);
}

void RequireHeadGradient(const ArrayState& head, const ArrayState& gradient) {
  if (Widened(gradient.spec.dtype) != Widened(head.spec.dtype) ||
      gradient.spec.shape != head.spec.shape || gradient.device != head.device) {
    Reject("Backward: the head gradient is ", gradient.spec.dtype, " ", gradient.spec.shape, " on ",
           gradient.device->name, ", but ", head.name.view(), " is ", head.spec.dtype, " ",
           head.spec.shape, " on ", head.device->name);
  }
}

// Without a `head_gradient`, from ones.
void RunBackward(const NDArray& array, const NDArray* head_gradient, BackwardOptions options) {
  const ArrayState& head = StateOf(array);
  RuntimeState& runtime = head.device->runtime;
  const uint64_t time = NextTapeTime(runtime);
  context.unfinished_backward = {runtime.id, time};
  const TapeLink link = LinkOf(array);
  if (!link.node || link.node->slot) {
    Reject("Backward: ", head.name.view(), " was not recorded; compute it while a Record lives, ",
           "from a parameter or an array with AttachGrad");
  }
  head.buffer->RequireInReach();
  RequireSameTrace(link.node.get());
  const Nodes nodes = DifferentiableNodes({&link, 1});
  RequireCurrentHistory(head);
  if (head_gradient != nullptr) RequireHeadGradient(head, StateOf(*head_gradient));
  const Override phase(context.phase, Phase::kBackward);
  OpenSlots(nodes, time, options.accumulate);

  const PauseRecording pause;
  const Override not_cast(context.autocast, false);
  const Override not_repeated(context.recomputation, nullptr);
  using Leaves = GradientSums::Leaves;
  GradientSums sums(options.accumulate ? Leaves::kAccumulate : Leaves::kOverwrite);
  sums.Add(link, FirstGradient(array, head_gradient, nodes));
  const auto propagate = [&](NodeSpan part) { Propagate(part, sums, options.retain_graph); };
  if (auto* driver = static_cast<BackwardDriver*>(runtime.backward_hook.Get())) {
    driver->Drive(nodes, propagate);
  } else {
    propagate(nodes);
  }
  for (const auto& node : nodes) {
    if (node->slot) node->slot->Complete();
  }
  context.unfinished_backward = {};
  if (context.tracer != nullptr) RepeatOnReplay(nodes, runtime);
}

}  // namespace

// A max-heap on the time of recording gives reverse topological order. Every user of a link is
// taken before it, so all its copies are in the heap by then, and come out one after another.
Nodes DifferentiableNodes(std::span<const TapeLink> heads, uint64_t earliest) {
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
  while (!frontier.empty()) {
    const std::shared_ptr<TapeNode>& node = nodes.emplace_back(frontier.front()->node);
    SmallVector<int, 4> outputs;
    for (; !frontier.empty() && frontier.front()->node == node; frontier.pop_back()) {
      const int output = frontier.front()->output;
      if (outputs.empty() || outputs.back() != output) outputs.push_back(output);
      std::ranges::pop_heap(frontier, {}, order);
    }
    // A node without outputs holds arrays for later ones.
    if (node->time < earliest && !node->outputs.empty()) continue;
    RequireDifferentiable(*node);
    const RecycledVector<bool> reached = node->rule->InputsReachedFrom(outputs);
    for (size_t input = 0; input < node->inputs.size(); ++input) {
      if (reached.empty() || reached[input]) visit(node->inputs[input]);
    }
  }
  std::ranges::move(leaves, std::back_inserter(nodes));
  return nodes;
}

Label HeadGradientLabel(const TapeNode& node) { return BackwardLabel(node, "_head_grad"); }

NDArray OnesForHead(const NDArray& head) {
  const OpScope scope(HeadGradientLabel(*NodeOf(head)));
  return Apply(FillOp(SpecOf(head).Compacted(), 1), {}, head);
}

void Propagate(NodeSpan nodes, GradientSums& sums, bool retain_graph) {
  for (const auto& node : nodes) {
    if (node->slot) continue;
    if (!sums.Follows(*node)) {
      sums.Take(*node);  // What was kept until this node must not outlive it.
      continue;
    }
    RequireDifferentiable(*node);  // Again: this pass may have overwritten a saved gradient.
    const OpScope scope(BackwardLabel(*node, "_backward"));
    Backprop(node, sums, retain_graph).Run(*node->rule);
    // A node without inputs holds arrays for others, which a later pass may yet reach.
    if (retain_graph || node->inputs.empty()) continue;
    node->rule.reset();
    node->saved.clear();
    node->inputs.clear();
  }
}

bool LastBackwardThrew(std::span<const std::shared_ptr<GradientSlot>> slots) {
  const auto threw = [](const auto& among) {
    const auto [runtime_id, time] = context.unfinished_backward;
    return std::ranges::all_of(among, [&](const std::shared_ptr<GradientSlot>& slot) {
      return slot->device().runtime.id == runtime_id && slot->reached_at <= time;
    });
  };
  if (slots.empty()) return false;
  if (context.tracer != nullptr && !CurrentRecorder().ran_backward) {
    context.tracer->Require(slots.front(), [threw, held = std::vector(slots.begin(), slots.end())] {
      return !threw(held);
    });
  }
  return threw(slots);
}

}  // namespace internal

void NDArray::Backward(BackwardOptions options) const {
  internal::WithHeapErrors([&] { internal::RunBackward(*this, nullptr, options); });
}

void NDArray::Backward(const NDArray& head_gradient, BackwardOptions options) const {
  internal::WithHeapErrors([&] { internal::RunBackward(*this, &head_gradient, options); });
}

}  // namespace tally
