#include "tally/ops/math.h"

#include <numbers>
#include <utility>

#include "tally/imperative/autograd/backprop.h"
#include "tally/imperative/builtin/basic_ops.h"
#include "tally/ops/arithmetic.h"
#include "tally/ops/compare.h"
#include "tally/ops/elementwise/arithmetic_op.h"
#include "tally/ops/elementwise/math_op.h"
#include "tally/ops/elementwise/powers_op.h"

namespace tally {
namespace internal {

void SinFormula::Gradient(Backprop& backprop) {
  backprop.ChainRule(MultiplyOp(), Cos(backprop.Input(0)));
}

void CosFormula::Gradient(Backprop& backprop) {
  backprop.ChainRule(MultiplyOp(), -Sin(backprop.Input(0)));
}

void ErfFormula::Gradient(Backprop& backprop) {
  const NDArray& x = backprop.Input(0);
  backprop.ChainRule(MultiplyOp(), Apply(ExpOp(), {}, -(x * x)) * (2 * std::numbers::inv_sqrtpi));
}

void Log1pFormula::Gradient(Backprop& backprop) {
  backprop.ChainRule(DivideOp(), backprop.Input(0) + 1);
}

// Unlike a product with zero, this gives zero for an infinite gradient too.
void Staircase::Gradient(Backprop& backprop) {
  const NDArray& gradient = backprop.OutputGradient();
  const TensorSpec flag = TensorSpec::RowMajor(DType::kBool, {});
  backprop.Set(0, Where(Filled(*StateOf(gradient).device, flag, 0, {}), gradient, 0));
}

void SquaredDifferenceFormula::Save(Saver& saver) { saver.Inputs({0, 1}); }

void SquaredDifferenceFormula::Gradient(Backprop& backprop) {
  backprop.Compute(0, MultiplyOp(),
                   Pack((backprop.Input(0) - backprop.Input(1)) * 2, backprop.OutputGradient()));
}

}  // namespace internal

using internal::Elementwise;

NDArray Sin(const NDArray& x, const Name& name) {
  return Apply(Elementwise<internal::SinFormula>(), name, x);
}

NDArray Cos(const NDArray& x, const Name& name) {
  return Apply(Elementwise<internal::CosFormula>(), name, x);
}

NDArray Erf(const NDArray& x, const Name& name) {
  return Apply(Elementwise<internal::ErfFormula>(), name, x);
}

NDArray Log1p(const NDArray& x, const Name& name) {
  return Apply(Elementwise<internal::Log1pFormula>(), name, x);
}

NDArray Floor(const NDArray& x, const Name& name) {
  return Apply(Elementwise<internal::FloorFormula>(), name, x);
}

NDArray Round(const NDArray& x, const Name& name) {
  return Apply(Elementwise<internal::RoundFormula>(), name, x);
}

NDArray Sign(const NDArray& x, const Name& name) {
  return Apply(Elementwise<internal::SignFormula>(), name, x);
}

}  // namespace tally
