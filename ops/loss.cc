#include "tally/ops/loss.h"

#include "tally/backend/gpu_grid.h"
#include "tally/imperative/backprop.h"
#include "tally/ops/loss_op.h"

namespace tally {
namespace internal {
namespace {

void SaveBothInputs(Saver& saver) {
  saver.Input(0);
  saver.Input(1);
}

Arrays GradientOperands(Backprop& backprop) {
  return Pack(backprop.Input(0), backprop.Input(1), backprop.OutputGradient());
}

size_t LossWorkspaceBytes(InputSpecs inputs, const Target& target) {
  const unsigned parts = GpuLossParts(inputs[0]);
  return target.is_gpu && parts > 1 ? parts * sizeof(double) : 0;
}

}  // namespace

unsigned GpuLossParts(const TensorSpec& prediction) {
  constexpr int64_t kElementsPerPart = 4096;
  return BlocksFor(prediction.size(), kElementsPerPart);
}

Specs CrossEntropyOp::Infer(InputSpecs inputs) const {
  const TensorSpec& logits = inputs[0];
  const TensorSpec& labels = inputs[1];
  RequireFloating(logits, "the array of logits");
  if (IsFloating(labels.dtype) || labels.dtype == DType::kBool) {
    Reject("the labels are ", labels.dtype, ", but must be int64, int32 or uint8; Cast them first");
  }
  if (logits.shape.rank() != 2) {
    Reject("the logits are ", logits.shape, ", but must be [batch, classes]");
  }
  if (const Shape batch{logits.shape[0]}; labels.shape != batch) {
    Reject("the labels are ", labels.shape, ", but logits ", logits.shape, " expect ", batch);
  }
  if (logits.size() == 0) Reject("the logits are ", logits.shape, ", which is empty");
  return {TensorSpec::RowMajor(logits.dtype, {})};
}

size_t CrossEntropyOp::WorkspaceBytes(InputSpecs inputs, const Target& target) const {
  return LossWorkspaceBytes(inputs, target);
}

void CrossEntropyOp::Save(Saver& saver) const { SaveBothInputs(saver); }

void CrossEntropyOp::Gradient(Backprop& backprop) const {
  backprop.Compute(0, CrossEntropyGradientOp(), GradientOperands(backprop));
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
size_t MeanLossOp<Formula>::WorkspaceBytes(InputSpecs inputs, const Target& target) const {
  return LossWorkspaceBytes(inputs, target);
}

template <typename Formula>
void MeanLossOp<Formula>::Save(Saver& saver) const {
  SaveBothInputs(saver);
}

template <typename Formula>
void MeanLossOp<Formula>::Gradient(Backprop& backprop) const {
  for (const int input : {0, 1}) {
    if (!backprop.Wants(input)) continue;
    const MeanLossGradientOp<typename Formula::Slopes> op(/*of_target=*/input == 1);
    backprop.Compute(input, op, GradientOperands(backprop));
  }
}

void CrossEntropyOp::RejectIndex(const KernelArgs& args, int64_t position, int64_t index) const {
  Reject("row ", position, " has label ", index, ", but there are ", args.inputs[0].shape[1],
         " classes, numbered from 0");
}

void CrossEntropyGradientOp::RejectIndex(const KernelArgs& args, int64_t position,
                                         int64_t index) const {
  CrossEntropyOp().RejectIndex(args, position, index);
}

}  // namespace internal

NDArray CrossEntropy(const NDArray& logits, const NDArray& labels, const Name& name) {
  return internal::Apply(internal::CrossEntropyOp(), name, logits, labels);
}

NDArray BinaryCrossEntropy(const NDArray& logits, const NDArray& targets, const Name& name) {
  const internal::MeanLossOp<internal::BinaryCrossEntropyFormula> op;
  return internal::Apply(op, name, logits, targets);
}

NDArray MeanSquaredError(const NDArray& prediction, const NDArray& target, const Name& name) {
  const internal::MeanLossOp<internal::SquaredErrorFormula> op;
  return internal::Apply(op, name, prediction, target);
}

}  // namespace tally
