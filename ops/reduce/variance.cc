#include <algorithm>
#include <cmath>

#include "tally/imperative/invoke.h"
#include "tally/ops/arithmetic.h"
#include "tally/ops/common/broadcast.h"
#include "tally/ops/compare.h"
#include "tally/ops/elementwise/math_op.h"
#include "tally/ops/powers.h"
#include "tally/ops/reduce.h"
#include "tally/ops/reduce/reduce_op.h"

namespace tally {
namespace internal {
namespace {

// The corrected two-pass algorithm: its second term takes back what the rounding of the mean has
// added. It holds for any constant in place of the mean, so that needs no gradient.
NDArray VarianceOver(const NDArray& x, AxisSet axes, bool kept, double correction) {
  RequireFloating(SpecOf(x), "the input");
  if (!std::isfinite(correction)) Reject("the correction is ", correction, ", but must be finite");
  const SumOp sum(axes, kept ? axes : AxisSet());
  const double count = sum.TermsIn(x.shape());
  const NDArray mean = Apply(MeanOp(axes, axes), {}, x.Detach());
  const NDArray drift = Apply(sum, {}, x - mean);
  const NDArray squares =
      Apply(sum, {}, ApplyBroadcast(Elementwise<SquaredDifferenceFormula>(), Pack(x, mean), {})) -
      drift * (drift / count);
  return Where(squares < 0, 0, squares) / std::max(count - correction, 0.0);
}

// The root has no slope at zero.
NDArray RootOfVariance(const NDArray& variance) {
  const NDArray is_zero = Equal(variance, 0);
  return Where(is_zero, 0, Sqrt(Where(is_zero, 1, variance)));
}

}  // namespace
}  // namespace internal

NDArray Variance(const NDArray& x, const Name& name) {
  const internal::OpScope scope("variance", name);
  return internal::VarianceOver(x, internal::AllAxes(internal::SpecOf(x)), /*kept=*/false, 1);
}

NDArray Variance(const NDArray& x, const Axes& axes, double correction, const Name& name) {
  const internal::OpScope scope("variance", name);
  return internal::VarianceOver(x, internal::ResolveAxes(x.shape(), axes),
                                internal::ListOf(axes).kept, correction);
}

NDArray Std(const NDArray& x, const Name& name) {
  const internal::OpScope scope("std", name);
  return internal::RootOfVariance(Variance(x));
}

NDArray Std(const NDArray& x, const Axes& axes, double correction, const Name& name) {
  const internal::OpScope scope("std", name);
  return internal::RootOfVariance(Variance(x, axes, correction));
}

}  // namespace tally
