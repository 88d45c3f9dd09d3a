#include "tally/ops/fused/fused_op.h"

#include <utility>
#include <vector>

#include "tally/imperative/mixed/mixed_op.h"

namespace tally::internal {
namespace {

LoopNest NestOfChain(const EpilogueOp::Parts& parts) {
  std::vector<TensorView> inputs;
  inputs.reserve(parts.chain_inputs.size());
  for (const TensorSpec& spec : parts.chain_inputs) inputs.push_back({spec});
  return {parts.result, inputs};
}

// Of the axes of a dense array, the one whose parts lie one after the other.
int OutermostInMemory(const TensorSpec& spec) {
  for (int axis = 0; axis < spec.shape.rank(); ++axis) {
    if (spec.shape[axis] > 1 && spec.shape[axis] * spec.strides[axis] == spec.size()) return axis;
  }
  return Split::kWhole;
}

}  // namespace

std::shared_ptr<const Operator> ConvertingChain(const Operator& op, InputSpecs inputs,
                                                const TensorSpec& result) {
  std::vector<DType> types(inputs.size());
  std::vector<int> operands(inputs.size());
  for (int i = 0; i < std::ssize(inputs); ++i) {
    types[i] = inputs[i].dtype;
    operands[i] = i;
  }
  Chain chain(std::move(types));
  chain.Append(op, std::move(operands), result.dtype);
  return MakeRecycled<ChainOp>(std::move(chain), result);
}

const Chain* ChainOp::ChainOf(const Operator& op) {
  const std::optional<FormulaId> formula = op.formula();
  if (!formula || formula->name != Chain::kFormula) return nullptr;
  return &static_cast<const ChainOp&>(op).chain_;
}

void ChainOp::Launch([[maybe_unused]] const CudaCall& call) const {
  if constexpr (kWithCuda) Run(call);
}

EpilogueOp::EpilogueOp(Parts parts)
    : parts_(std::move(parts)),
      nest_(NestOfChain(parts_)),
      name_(Message(parts_.producer->name(), "+", parts_.chain.name())) {}

Attributes EpilogueOp::attributes() const {
  Attributes attributes = parts_.producer->attributes();
  attributes.emplace_back("product", static_cast<int64_t>(parts_.product_input));
  return Joined(std::move(attributes), parts_.chain.attributes());
}

Specs EpilogueOp::Infer(InputSpecs /*inputs*/) const {
  if (parts_.stores_product) return {parts_.result, parts_.product};
  return {parts_.result};
}

size_t EpilogueOp::CpuWorkspaceBytes(InputSpecs inputs) const {
  return parts_.producer->CpuWorkspaceBytes(inputs.first(parts_.producer_inputs));
}

size_t EpilogueOp::GpuWorkspaceBytes(InputSpecs inputs, const Target& target) const {
  return parts_.producer->GpuWorkspaceBytes(inputs.first(parts_.producer_inputs), target);
}

int64_t EpilogueOp::Cost(InputSpecs inputs, InputSpecs outputs) const {
  return parts_.producer->Cost(inputs.first(parts_.producer_inputs), {&parts_.product, 1}) +
         Operator::Cost(parts_.chain_inputs, outputs);
}

bool EpilogueOp::AcceptsLayout(int input, const TensorSpec& spec) const {
  return std::cmp_greater_equal(input, parts_.producer_inputs) ||
         parts_.producer->AcceptsLayout(input, spec);
}

// The producer may write the result's memory before the chain reads, so the chain's inputs must
// stay apart from it.
bool EpilogueOp::MayOverwrite(int input) const {
  return std::cmp_less(input, parts_.producer_inputs) && parts_.producer->MayOverwrite(input);
}

// The product and the result lie alike in memory, but may differ in shape.
Splits EpilogueOp::SplitsOf(InputSpecs inputs, InputSpecs /*outputs*/) const {
  Splits splits =
      parts_.producer->SplitsOf(inputs.first(parts_.producer_inputs), {&parts_.product, 1});
  const int product_axis = OutermostInMemory(parts_.product);
  std::erase_if(splits, [&](const Split& split) {
    return product_axis == Split::kWhole || split.output_axes.front() != product_axis;
  });
  const int axis = OutermostInMemory(parts_.result);
  for (Split& split : splits) {
    split.input_axes.resize(inputs.size(), axis);
    split.output_axes = {axis};
    if (parts_.stores_product) split.output_axes.push_back(product_axis);
  }
  return splits;
}

std::shared_ptr<const Operator> EpilogueOp::ForPart(const CallPart& part) const {
  Split split = part.split;
  split.input_axes.resize(parts_.producer_inputs);
  split.output_axes = {OutermostInMemory(parts_.product)};
  Parts parts = parts_;
  if (auto producer = parts.producer->ForPart({split,
                                               part.inputs.first(parts_.producer_inputs),
                                               {&parts_.product, 1},
                                               part.begin,
                                               part.end,
                                               part.units})) {
    parts.producer = std::move(producer);
  }
  const int axis = part.split.output_axes.front();
  parts.product = part.Of(parts.product, split.output_axes.front());
  parts.result = part.Of(parts.result, axis);
  for (TensorSpec& input : parts.chain_inputs) input = part.Of(input, axis);
  return std::make_shared<EpilogueOp>(std::move(parts));
}

void EpilogueOp::Launch([[maybe_unused]] const CudaCall& call) const {
  if constexpr (kWithCuda) Run(call);
}

}  // namespace tally::internal
