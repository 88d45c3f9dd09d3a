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

void RequireWholeGradient(std::string_view caller, const NDArray& array) {
  const auto [node, output] = LinkOf(array);
  const Bypass bypass = node->outputs[output].bypass;
  if (bypass == Bypass::kNone) return;
  if (bypass == Bypass::kByMatMul) {
    Reject(
        caller, ": MatMul has passed the gradient of ", array.name(), " straight to the ",
        "parameter that it is the transpose of; ask for the parameter's, or Clone the transpose");
  }
  Reject(caller, ": ", array.name(), " is a result of a captured function or hybridized block ",
         "that computes another result from it, and that part of its gradient stays inside; ",
         "divide the function there, or do not capture it");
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

// Passes an output's gradient to a leaf, which is one more input of the node, as well as on.
class RetainingRule final : public GradientRule {
 public:
  RetainingRule(std::shared_ptr<const GradientRule> own, int output, int leaf)
      : own_(std::move(own)), output_(output), leaf_(leaf) {}

  std::string_view name() const override { return own_->name(); }

  RecycledVector<bool> InputsReachedFrom(std::span<const int> outputs) const override {
    RecycledVector<bool> reached = own_->InputsReachedFrom(outputs);
    reached.resize(leaf_, true);
    reached.push_back(std::ranges::find(outputs, output_) != outputs.end());
    return reached;
  }

  void Gradient(Backprop& backprop) const override {
    const NDArray& gradient = backprop.OutputGradient(output_);
    if (backprop.Wants(leaf_) && gradient.defined()) backprop.Set(leaf_, gradient);
    backprop.Run(*own_);
  }
  void RecordedGradient(Backprop& backprop) const override { Gradient(backprop); }

 private:
  const std::shared_ptr<const GradientRule> own_;
  const int output_;
  const int leaf_;
};

void Retain(const NDArray& array, std::source_location where) {
  const auto [node, output] = LinkOf(array);
  if (node && (node->slot || node->outputs[output].retained)) return;
  if (!node || !node->rule) {
    Reject("RetainGrad: ", array.name(), " has no history; compute it while a Record lives and ",
           "call this before Backward, or use AttachGrad");
  }
  RequireSameTrace(node.get());
  RequireWholeGradient("RetainGrad", array);
  Label label = node->label;
  label.where = where;
  const NDArray leaf = array.Detach();
  MakeLeaf(leaf, label);
  auto rule =
      MakeRecycled<RetainingRule>(node->rule, output, static_cast<int>(node->inputs.size()));
  node->inputs.push_back(LinkOf(leaf));
  node->rule = std::move(rule);
  node->outputs[output].retained = SlotOf(leaf);
}

}  // namespace
}  // namespace internal

std::vector<NDArray> Grad(const NDArray& output, const std::vector<NDArray>& inputs) {
  return internal::WithHeapErrors([&] { return internal::RunGrad(output, inputs); });
}

void NDArray::RetainGrad(std::source_location where) {
  internal::WithHeapErrors([&] { internal::Retain(*this, where); });
}

}  // namespace tally
