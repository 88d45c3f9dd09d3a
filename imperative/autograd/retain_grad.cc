#include <algorithm>
#include <utility>

#include "tally/base/heap.h"
#include "tally/imperative/autograd/backprop.h"

namespace tally {
namespace internal {
namespace {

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

void NDArray::RetainGrad(std::source_location where) {
  internal::WithHeapErrors([&] { internal::Retain(*this, where); });
}

}  // namespace tally
