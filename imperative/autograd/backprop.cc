#include "tally/imperative/autograd/backprop.h"

#include <algorithm>
#include <utility>

#include "tally/imperative/builtin/basic_ops.h"

namespace tally::internal {

void GradientSums::Add(const TapeLink& link, NDArray gradient) {
  const GradientSlot* slot = link.node->slot.get();
  if (slot != nullptr && leaves_ != Leaves::kLeaveToTake) {
    const InvokeOptions in_place{.targets = {&slot->gradient, 1}};
    if (Claim(link, SpecOf(slot->gradient)) != nullptr) {
      const CopyOp copy(gradient.dtype());
      Invoke(copy, Pack(std::move(gradient)), {}, in_place);
    } else {
      Invoke(AddOp(), Pack(slot->gradient, std::move(gradient)), {}, in_place);
    }
    return;
  }
  NDArray& sum = Pending(link);
  sum =
      sum.defined() ? Apply(AddOp(), {}, std::move(sum), std::move(gradient)) : std::move(gradient);
}

const NDArray* GradientSums::Claim(const TapeLink& link, const TensorSpec& layout) {
  const GradientSlot* slot = link.node->slot.get();
  if (slot == nullptr || leaves_ != Leaves::kOverwrite ||
      !layout.SameLayout(SpecOf(slot->gradient)) || !written_.insert(KeyOf(link)).second) {
    return nullptr;
  }
  // MXNet leaves an array's gradient under the name of the node that made it.
  if (!slot->of_parameter) StateOf(slot->gradient).buffer->SetGluonLabel(LabelFor("backward", {}));
  return &slot->gradient;
}

NDArray GradientSums::Open(const TapeLink& link, DeviceState& device) {
  const GradientSlot* slot = link.node->slot.get();
  if (slot != nullptr && leaves_ != Leaves::kLeaveToTake) {
    const TensorSpec& spec = SpecOf(slot->gradient);
    if (const NDArray* stale = Claim(link, spec))
      Invoke(FillOp(spec, 0), {}, {}, {.targets = {stale, 1}});
    return slot->gradient;
  }
  NDArray& sum = Pending(link);
  if (written_.insert(KeyOf(link)).second) {
    // A gradient that came through Add may be shared, or broadcast.
    const TapeNode::Output& output = link.node->outputs[link.output];
    sum = sum.defined() ? Apply(CopyOp(output.dtype), {}, sum)
                        : Filled(device, TensorSpec::RowMajor(output.dtype, output.shape()), 0, {});
  }
  return sum;
}

NDArray& GradientSums::Pending(const TapeLink& link) {
  return pending_.try_emplace(link.node.get(), link.node->outputs.size())
      .first->second[link.output];
}

Arrays GradientSums::Take(const TapeNode& node) {
  auto entry = pending_.extract(&node);
  return entry ? std::move(entry.mapped()) : Arrays(node.outputs.size());
}

void Backprop::Set(int input, NDArray gradient) {
  const TapeNode::Output& source = Source(input);
  const TensorSpec& spec = SpecOf(gradient);
  if (spec.dtype != source.dtype || !std::ranges::equal(spec.shape.dims(), source.dims)) {
    Reject(node_.label.Describe(node_.rule->name()), ": the gradient of input ", input, " is ",
           spec.dtype, " ", spec.shape, ", but the input is ", source.dtype, " ", source.shape());
  }
  sums_.Add(node_.inputs[input], std::move(gradient));
}

void Backprop::Compute(int input, const Operator& op, Arrays operands) {
  if (node_.inputs[input].node->slot) {
    const Specs results = op.Infer(SpecsOf(operands));
    if (const NDArray* target = results.size() == 1 ? Claim(input, results.front()) : nullptr) {
      Invoke(op, std::move(operands), {}, {.targets = {target, 1}});
      return;
    }
  }
  NDArray gradient = std::move(Invoke(op, std::move(operands), {}).front());
  Set(input, std::move(gradient));
}

const TapeNode::Output& Backprop::Source(int input) const {
  const TapeLink& link = node_.inputs[input];
  return link.node->outputs[link.output];
}

const NDArray& Backprop::Saved(bool is_output, int index) const {
  for (const SavedArray& saved : node_.saved) {
    if (saved.is_output == is_output && saved.index == index) return saved.array;
  }
  Reject<Error>(node_.rule->name(), " did not save ", is_output ? "output " : "input ", index);
}

}  // namespace tally::internal
