#include "tally/ops/softmax.h"

#include "tally/base/op_scope.h"
#include "tally/imperative/autograd/backprop.h"
#include "tally/ops/arithmetic.h"
#include "tally/ops/common/splits.h"
#include "tally/ops/powers.h"
#include "tally/ops/reduce.h"
#include "tally/ops/softmax/softmax_op.h"
#include "tally/ops/views.h"

namespace tally {
namespace internal {
namespace {

// `op` works along the last axis.
NDArray ApplyAlongAxis(const Operator& op, const NDArray& x, int axis, const Name& name) {
  const OpScope scope(op.name(), name);
  if (x.shape().ResolveAxis(axis) == x.shape().rank() - 1) return Apply(op, name, x);
  return Transpose(Apply(op, {}, Transpose(x, axis, -1)), axis, -1);
}

}  // namespace

Specs RowOp::Infer(InputSpecs inputs) const {
  RequireFloating(inputs[0], "the input");
  return {TensorSpec::RowMajor(inputs[0].dtype, inputs[0].shape)};
}

Splits RowOp::SplitsOf(InputSpecs inputs, InputSpecs outputs) const {
  return SplitsOfRows(inputs, outputs, inputs.size(), inputs[0].shape.rank() - 1);
}

void SoftmaxOp::Save(Saver& saver) const { saver.Output(); }

void SoftmaxOp::Gradient(Backprop& backprop) const {
  backprop.ChainRule(SoftmaxGradientOp(), backprop.Output());
}

void SoftmaxOp::RecordedGradient(Backprop& backprop) const {
  const NDArray& gradient = backprop.OutputGradient();
  const NDArray& y = backprop.Output();
  backprop.Set(0, y * (gradient - Sum(gradient * y, KeepAxes(-1))));
}

void LogSoftmaxOp::Save(Saver& saver) const { saver.Output(); }

void LogSoftmaxOp::Gradient(Backprop& backprop) const {
  backprop.ChainRule(LogSoftmaxGradientOp(), backprop.Output());
}

void LogSoftmaxOp::RecordedGradient(Backprop& backprop) const {
  const NDArray& gradient = backprop.OutputGradient();
  backprop.Set(0, gradient - Exp(backprop.Output()) * Sum(gradient, KeepAxes(-1)));
}

}  // namespace internal

NDArray Softmax(const NDArray& x, const Name& name) { return Softmax(x, -1, name); }

NDArray Softmax(const NDArray& x, int axis, const Name& name) {
  return internal::ApplyAlongAxis(internal::SoftmaxOp(), x, axis, name);
}

NDArray LogSoftmax(const NDArray& x, const Name& name) { return LogSoftmax(x, -1, name); }

NDArray LogSoftmax(const NDArray& x, int axis, const Name& name) {
  return internal::ApplyAlongAxis(internal::LogSoftmaxOp(), x, axis, name);
}

}  // namespace tally
