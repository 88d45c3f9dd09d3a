#include "tally/imperative/backprop.h"

#include <utility>

#include "tally/imperative/basic_ops.h"

namespace tally::internal {

void GradientSums::Add(const TapeLink& link, NDArray gradient) {
  if (const GradientSlot* slot = link.node->slot.get()) {
    const InvokeOptions in_place{.targets = {&slot->gradient, 1}};
    if (Destination(link) != nullptr) {
      const CopyOp copy(gradient.dtype());
      Invoke(copy, Pack(std::move(gradient)), {}, in_place);
    } else {
      Invoke(AddOp(), Pack(slot->gradient, std::move(gradient)), {}, in_place);
    }
    return MarkWritten(link);
  }
  NDArray& sum =
      pending_.try_emplace(link.node.get(), link.node->outputs.size()).first->second[link.output];
  sum =
      sum.defined() ? Apply(AddOp(), {}, std::move(sum), std::move(gradient)) : std::move(gradient);
}

const NDArray* GradientSums::Destination(const TapeLink& link) const {
  const GradientSlot* slot = link.node->slot.get();
  if (slot == nullptr || accumulate_ || written_.contains(link.node.get())) return nullptr;
  return &slot->gradient;
}

Arrays GradientSums::Take(const TapeNode& node) {
  auto entry = pending_.extract(&node);
  return entry ? std::move(entry.mapped()) : Arrays(node.outputs.size());
}

void Backprop::Set(int input, NDArray gradient) {
  const TapeNode::Output& source = Source(input);
  if (gradient.dtype() != source.dtype || gradient.shape() != source.shape) {
    Reject(node_.label.Describe(node_.rule->name()), ": the gradient of input ", input, " is ",
           gradient.dtype(), " ", gradient.shape(), ", but the input is ", source.dtype, " ",
           source.shape);
  }
  sums_.Add(node_.inputs[input], std::move(gradient));
}

void Backprop::Compute(int input, const Operator& op, Arrays operands) {
  const TapeLink& link = node_.inputs[input];
  if (const NDArray* destination = sums_.Destination(link)) {
    Specs specs;
    for (const NDArray& operand : operands) specs.push_back(SpecOf(operand));
    const Specs results = op.Infer(specs);
    if (results.size() == 1 && results.front().SameLayout(SpecOf(*destination))) {
      Invoke(op, std::move(operands), {}, {.targets = {destination, 1}});
      return sums_.MarkWritten(link);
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
