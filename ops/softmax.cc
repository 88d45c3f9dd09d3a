#include "tally/ops/softmax.h"

#include <utility>

#include "tally/imperative/backprop.h"
#include "tally/ops/softmax_op.h"
#include "tally/ops/views.h"

namespace tally {
namespace internal {

Specs SoftmaxOp::Infer(InputSpecs inputs) const {
  RequireFloating(inputs[0], "the input");
  return {TensorSpec::RowMajor(inputs[0].dtype, inputs[0].shape)};
}

void SoftmaxOp::Save(Saver& saver) const { saver.Output(); }

void SoftmaxOp::Gradient(Backprop& backprop) const {
  backprop.Compute(0, SoftmaxGradientOp(),
                   Pack(std::move(backprop.OutputGradient()), backprop.Output()));
}

Specs SoftmaxGradientOp::Infer(InputSpecs inputs) const { return SoftmaxOp().Infer(inputs); }

}  // namespace internal

NDArray Softmax(const NDArray& x, const Name& name) { return Softmax(x, -1, name); }

NDArray Softmax(const NDArray& x, int axis, const Name& name) {
  using internal::SoftmaxOp;
  const int position =
      internal::Attributed(name, SoftmaxOp::kName, [&] { return x.shape().ResolveAxis(axis); });
  if (position == x.shape().rank() - 1) return internal::Apply(SoftmaxOp(), name, x);
  const internal::LabelGuard guard(internal::LabelFor(SoftmaxOp::kName, name));
  return Transpose(internal::Apply(SoftmaxOp(), {}, Transpose(x, axis, -1)), axis, -1);
}

}  // namespace tally
