#include "tally/imperative/grad.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "tally/base/heap.h"
#include "tally/imperative/autograd/backprop.h"
#include "tally/imperative/builtin/basic_ops.h"
#include "tally/imperative/record.h"

namespace tally {
namespace internal {
namespace {

constexpr std::string_view kGrad = "grad";

// Marks a result of a recorded Grad, so that even a constant one can be differentiated again.
struct DerivativeRule final : GradientRule {
  std::string_view name() const override { return kGrad; }
  void Gradient(Backprop& backprop) const override {
    if (backprop.Wants(0)) backprop.Set(0, std::move(backprop.OutputGradient()));
  }
  void RecordedGradient(Backprop& backprop) const override { Gradient(backprop); }
};

TapeLink HistoryOf(const NDArray& array, std::string_view remedy) {
  TapeLink link = LinkOf(array);
  if (!link.node) Reject("Grad: ", array.name(), " was not recorded; ", remedy);
  StateOf(array).buffer->RequireInReach();
  RequireSameTrace(link.node.get());
  RequireCurrentHistory(StateOf(array));
  return link;
}

// No node from before this time can lead to one of `ends`.
uint64_t EarliestOnTheWay(std::span<const TapeLink> ends) {
  const auto after = [](const TapeLink& end) { return end.node->slot ? 0 : end.node->time + 1; };
  return after(*std::ranges::min_element(ends, {}, after));
}

NDArray FirstOfPass(const NDArray& output) {
  const PauseRecording pause;
  return OnesForHead(output);
}

// Not defined where no gradient arrives.
std::vector<NDArray> GradientsAt(std::span<const TapeLink> ends, const NDArray& output,
                                 const Nodes& nodes) {
  std::unordered_multimap<const TapeNode*, size_t> ends_by_node;
  for (size_t i = 0; i < ends.size(); ++i) ends_by_node.emplace(ends[i].node.get(), i);
  GradientSums sums(ends);
  sums.FindPaths(nodes);
  sums.Add(LinkOf(output), FirstOfPass(output));
  std::vector<NDArray> gradients(ends.size());
  for (const auto& node : nodes) {
    for (auto [end, last] = ends_by_node.equal_range(node.get()); end != last; ++end) {
      const TapeLink& link = ends[end->second];
      const NDArray& gradient = gradients[end->second] = sums.Take(link);
      if (gradient.defined()) sums.Add(link, gradient);  // It may lead on to another end.
    }
    Propagate({&node, 1}, sums, /*retain_graph=*/true);
  }
  return gradients;
}

std::vector<NDArray> RunGrad(const NDArray& output, const std::vector<NDArray>& inputs) {
  const TapeLink head =
      HistoryOf(output, "compute it while a Record lives, from an array with AttachGrad");
  if (inputs.empty()) return {};
  std::vector<TapeLink> ends;
  ends.reserve(inputs.size());
  for (const NDArray& input : inputs) {
    ends.push_back(HistoryOf(input, "call AttachGrad on it before computing the output"));
    RequireWholeGradient("Grad", input);
  }
  const Nodes nodes = DifferentiableNodes({&head, 1}, EarliestOnTheWay(ends));
  const bool of_derivative = std::ranges::any_of(
      nodes, [](const auto& node) { return node->rule && node->rule->name() == kGrad; });

  const Override phase(context.phase, Phase::kBackward);
  const Override not_training(context.training, false);
  const Override not_cast(context.autocast, false);
  const Override not_repeated(context.recomputation, nullptr);
  std::vector<NDArray> gradients = GradientsAt(ends, output, nodes);
  std::unordered_set<const Buffer*> buffers;
  for (size_t i = 0; i < inputs.size(); ++i) {
    NDArray& gradient = gradients[i];
    if (!gradient.defined() && !of_derivative) {
      Reject("Grad: ", output.name(), " was not computed from input ", i, ", ", inputs[i].name(),
             "; call AttachGrad before computing the output, and Detach nothing on the way");
    }
    Label label = ends[i].node->label;
    label.suffix = "_grad";
    label.role = Role::kActivationGradient;
    const OpScope scope(label);
    if (!gradient.defined()) {
      gradient = Filled(*StateOf(inputs[i]).device, SpecOf(inputs[i]).Compacted(), 0, {});
    }
    // Rules pass on broadcast and shared arrays, but the caller may write to each result.
    if (!SpecOf(gradient).IsDense() || !buffers.insert(StateOf(gradient).buffer.get()).second) {
      gradient = Apply(CopyOp(gradient.dtype()), {}, gradient);
    }
    if (!context.recording) continue;
    const auto node = StartNode(MakeRecycled<DerivativeRule>(), {&gradient, 1}, label);
    gradient = gradient.Detach();
    FinishNode(node, {&gradient, 1});
  }
  return gradients;
}

}  // namespace
}  // namespace internal

std::vector<NDArray> Grad(const NDArray& output, const std::vector<NDArray>& inputs) {
  return internal::WithHeapErrors([&] { return internal::RunGrad(output, inputs); });
}

}  // namespace tally
