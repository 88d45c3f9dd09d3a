#include "tally/imperative/autograd/backprop.h"
#include "tally/ops/common/splits.h"
#include "tally/ops/reduce.h"
#include "tally/ops/reduce/cumsum_op.h"

namespace tally {
namespace internal {

Specs CumSumOp::Infer(InputSpecs inputs) const {
  const TensorSpec& x = inputs[0];
  return {TensorSpec::RowMajor(IsFloating(x.dtype) ? x.dtype : DType::kInt64, x.shape)};
}

Splits CumSumOp::SplitsOf(InputSpecs inputs, InputSpecs outputs) const {
  return SplitsOfRows(inputs, outputs, 1, axis);
}

void CumSumOp::Gradient(Backprop& backprop) const { backprop.ChainRule(CumSumOp(axis, !reverse)); }

}  // namespace internal

NDArray CumSum(const NDArray& x, int axis, const Name& name) {
  const internal::OpScope scope(internal::CumSumOp::kName, name);
  return Apply(internal::CumSumOp(x.shape().ResolveAxis(axis), /*reverse=*/false), name, x);
}

}  // namespace tally
