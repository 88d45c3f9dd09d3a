// The losses that are the mean of a formula of each prediction and its target.

#include "tally/backend/gpu_grid.h"
#include "tally/base/op_scope.h"
#include "tally/imperative/autograd/backprop.h"
#include "tally/ops/activation.h"
#include "tally/ops/arithmetic.h"
#include "tally/ops/bounds.h"
#include "tally/ops/cast.h"
#include "tally/ops/common/gpu_parts.h"
#include "tally/ops/compare.h"
#include "tally/ops/loss.h"
#include "tally/ops/loss/loss_op.h"

namespace tally {
namespace internal {
namespace {

// The formulas' slopes, as recorded calls.
NDArray SlopesOf(const SquaredErrorFormula& /*term*/, const NDArray& prediction,
                 const NDArray& target, bool of_target) {
  return (prediction - target) * (of_target ? -2 : 2);
}

NDArray SlopesOf(const AbsoluteErrorFormula& /*term*/, const NDArray& prediction,
                 const NDArray& target, bool of_target) {
  const NDArray above = Cast(Greater(prediction, target), prediction.dtype());
  const NDArray below = Cast(Less(prediction, target), prediction.dtype());
  return of_target ? below - above : above - below;
}

NDArray SlopesOf(const BinaryCrossEntropyFormula& /*term*/, const NDArray& logits,
                 const NDArray& target, bool of_target) {
  return of_target ? -logits : Sigmoid(logits) - target;
}

NDArray SlopesOf(const HuberFormula& term, const NDArray& prediction, const NDArray& target,
                 bool of_target) {
  const double delta = term.slopes.delta;
  return Clip(of_target ? target - prediction : prediction - target, -delta, delta);
}

}  // namespace

unsigned GpuLossParts(const TensorSpec& prediction) {
  constexpr int64_t kElementsPerPart = 4096;
  return BlocksFor(prediction.size(), kElementsPerPart);
}

size_t GpuLossWorkspaceBytes(const TensorSpec& prediction) {
  return GpuParts{GpuLossParts(prediction)}.WorkspaceBytes();
}

template <typename Formula>
Specs MeanLossOp<Formula>::Infer(InputSpecs inputs) const {
  const TensorSpec& prediction = inputs[0];
  RequireFloating(prediction, "the prediction");
  RequireSameType(inputs);
  if (inputs[1].shape != prediction.shape) {
    Reject("the prediction is ", prediction.shape, ", but the target is ", inputs[1].shape,
           "; a loss does not broadcast, so Reshape one of them");
  }
  if (prediction.size() == 0) Reject("the prediction is ", prediction.shape, ", which is empty");
  return {TensorSpec::RowMajor(prediction.dtype, {})};
}

template <typename Formula>
void MeanLossOp<Formula>::Save(Saver& saver) const {
  saver.Inputs({0, 1});
}

template <typename Formula>
void MeanLossOp<Formula>::Gradient(Backprop& backprop) const {
  for (const int input : {0, 1}) {
    if (!backprop.Wants(input)) continue;
    const MeanLossGradientOp<typename Formula::Slopes> op(term.slopes, /*of_target=*/input == 1);
    backprop.Compute(input, op,
                     Pack(backprop.Input(0), backprop.Input(1), backprop.OutputGradient()));
  }
}

template <typename Formula>
void MeanLossOp<Formula>::RecordedGradient(Backprop& backprop) const {
  const NDArray& prediction = backprop.Input(0);
  const NDArray share =
      backprop.OutputGradient() / static_cast<double>(prediction.shape().num_elements());
  for (const int input : {0, 1}) {
    if (!backprop.Wants(input)) continue;
    backprop.Set(input, share * SlopesOf(term, prediction, backprop.Input(1), input == 1));
  }
}

}  // namespace internal

NDArray BinaryCrossEntropy(const NDArray& logits, const NDArray& targets, const Name& name) {
  const internal::MeanLossOp<internal::BinaryCrossEntropyFormula> op;
  return internal::Apply(op, name, logits, targets);
}

NDArray MeanSquaredError(const NDArray& prediction, const NDArray& target, const Name& name) {
  const internal::MeanLossOp<internal::SquaredErrorFormula> op;
  return internal::Apply(op, name, prediction, target);
}

NDArray L1Loss(const NDArray& prediction, const NDArray& target, const Name& name) {
  const internal::MeanLossOp<internal::AbsoluteErrorFormula> op;
  return internal::Apply(op, name, prediction, target);
}

NDArray HuberLoss(const NDArray& prediction, const NDArray& target, double delta,
                  const Name& name) {
  const internal::MeanLossOp<internal::HuberFormula> op({.slopes = {delta}});
  const internal::OpScope scope(op.name(), name);
  if (!(delta > 0)) internal::Reject("delta is ", delta, ", but must be positive");
  return internal::Apply(op, name, prediction, target);
}

}  // namespace tally
