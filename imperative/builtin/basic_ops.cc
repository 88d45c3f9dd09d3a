#include "tally/imperative/builtin/basic_ops.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "tally/base/message.h"
#include "tally/imperative/autograd/backprop.h"

namespace tally::internal {

Specs LikeFirstDense(InputSpecs operands) {
  const auto dense =
      std::ranges::find_if(operands, [](const TensorSpec& spec) { return spec.IsDense(); });
  if (dense == operands.end()) return {operands.front().Compacted()};
  return Specs(dense, dense + 1);
}

void SaveKept(Saver& saver, Kept kept) {
  if (kept == Kept::kInput) return saver.Input(0);
  saver.Output();
  if (kept == Kept::kSquashedOutput && saver.policy().activations_save_inputs) saver.Input(0);
}

void ChainFromKept(Backprop& backprop, const Operator& op, Kept kept) {
  backprop.ChainRule(op, kept == Kept::kInput ? backprop.Input(0) : backprop.Output());
}

Specs InferElementwise(InputSpecs inputs, Types types) {
  const TensorSpec& first = inputs.front();
  RequireSameType(inputs);
  if (types == Types::kFloating) RequireFloating(first, "the input");
  if (first.dtype == DType::kBool) Reject("the input is bool, but must be numeric; Cast it first");
  for (const TensorSpec& spec : inputs.subspan(1)) {
    if (spec.shape != first.shape) Reject("shapes ", first.shape, " and ", spec.shape, " differ");
  }
  return LikeFirstDense(inputs);
}

Specs FillOp::Infer(InputSpecs /*inputs*/) const {
  RequireKnownSizes(spec.shape);
  RequireRepresentable(value, spec.dtype);
  return {spec};
}

std::shared_ptr<const Operator> FillOp::ForPart(const CallPart& part) const {
  return std::make_shared<FillOp>(part.Of(spec, part.split.output_axes[0]), value);
}

Specs CopyOp::Infer(InputSpecs inputs) const {
  TensorSpec result = order == Order::kRowMajor ? TensorSpec::RowMajor(dtype, inputs[0].shape)
                                                : inputs[0].Compacted();
  result.dtype = dtype;
  return {result};
}

void CopyOp::Gradient(Backprop& backprop) const {
  NDArray& gradient = backprop.OutputGradient();
  if (backprop.InputType(0) == dtype) return backprop.Set(0, std::move(gradient));
  backprop.Compute(0, CopyOp(backprop.InputType(0)), Pack(std::move(gradient)));
}

void AddFormula::Gradient(Backprop& backprop) {
  if (backprop.Wants(0)) backprop.Set(0, backprop.OutputGradient());
  if (backprop.Wants(1)) backprop.Set(1, std::move(backprop.OutputGradient()));
}

NDArray Filled(DeviceState& device, const TensorSpec& spec, double value, const Name& name) {
  return Invoke(FillOp(spec, value), {}, name, {.device = &device, .role = Role::kData}).front();
}

void RequireRepresentable(double value, DType dtype) {
  if (IsFloating(dtype)) return;
  bool in_range = false;
  VisitWidened(dtype, [&]<typename T>() {
    in_range = value >= static_cast<double>(std::numeric_limits<T>::min()) &&
               value < std::ldexp(1.0, std::numeric_limits<T>::digits);
  });
  // From 2^53 on, a whole number may have been rounded on its way into a double.
  if (in_range && std::abs(value) >= 0x1p53) {
    Reject("the number ", value, " is too large to be exact; put it in an array with FromVector");
  }
  if (!in_range || value != std::trunc(value)) {
    Reject(dtype, " cannot hold the number ", value, "; use a floating type");
  }
}

}  // namespace tally::internal
