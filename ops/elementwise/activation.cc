#include "tally/ops/activation.h"

#include <cmath>
#include <numbers>

#include "tally/imperative/autograd/backprop.h"
#include "tally/ops/arithmetic.h"
#include "tally/ops/bounds.h"
#include "tally/ops/compare.h"
#include "tally/ops/elementwise/activation_op.h"
#include "tally/ops/powers.h"

namespace tally {
namespace internal {

void ReluFormula::RecordedGradient(Backprop& backprop) {
  backprop.Set(0, Where(backprop.Output() <= 0, 0, backprop.OutputGradient()));
}

// Unless the slope is negative, the output has the input's sign, and can take its memory.
void LeakyReluFormula::Save(Saver& saver) const {
  if (number >= 0) return saver.Output();
  saver.Input(0);
}

void LeakyReluFormula::Gradient(Backprop& backprop) const {
  backprop.ChainRule(LeakyReluGradientOp({number}),
                     number >= 0 ? backprop.Output() : backprop.Input(0));
}

void LeakyReluFormula::RecordedGradient(Backprop& backprop) const {
  const NDArray& gradient = backprop.OutputGradient();
  const NDArray& kept = number >= 0 ? backprop.Output() : backprop.Input(0);
  backprop.Set(0, Where(kept > 0, gradient, gradient * number));
}

void TanhFormula::RecordedGradient(Backprop& backprop) {
  const NDArray& y = backprop.Output();
  backprop.Set(0, backprop.OutputGradient() * (1 - y * y));
}

void SigmoidFormula::RecordedGradient(Backprop& backprop) {
  const NDArray& y = backprop.Output();
  backprop.Set(0, backprop.OutputGradient() * (1 - y) * y);
}

void SiluFormula::RecordedGradient(Backprop& backprop) {
  const NDArray x = Clip(backprop.Input(0), -kSigmoidReach, kSigmoidReach);
  const NDArray sigmoid = Sigmoid(x);
  backprop.Set(0, backprop.OutputGradient() * sigmoid * (1 + x * (1 - sigmoid)));
}

void GeluGradientFormula::Save(Saver& saver) { saver.Inputs({0, 1}); }

void GeluGradientFormula::Gradient(Backprop& backprop) {
  const NDArray& gradient = backprop.OutputGradient();
  if (backprop.Wants(0)) {
    backprop.Compute(0, Elementwise<GeluGradientFormula>(), Pack(gradient, backprop.Input(1)));
  }
  if (!backprop.Wants(1)) return;
  const NDArray square = Pow(Clip(backprop.Input(1), -kNormalReach, kNormalReach), 2);
  const NDArray density = Exp(square * -0.5) * (std::numbers::inv_sqrtpi / std::numbers::sqrt2);
  backprop.Set(1, gradient * backprop.Input(0) * density * (2 - square));
}

void GeluTanhFormula::RecordedGradient(Backprop& backprop) {
  const NDArray x = Clip(backprop.Input(0), -kNormalReach, kNormalReach);
  const NDArray square = x * x;
  const NDArray cdf = Sigmoid(x * (kGeluLinear + kGeluCubic * square));
  const NDArray density = cdf * (1 - cdf) * (kGeluLinear + 3 * kGeluCubic * square);
  backprop.Set(0, backprop.OutputGradient() * (cdf + x * density));
}

void SoftplusFormula::Gradient(Backprop& backprop) const {
  backprop.ChainRule(Elementwise<SoftplusGradientFormula>({number}), backprop.Input(0));
}

void SoftplusFormula::RecordedGradient(Backprop& backprop) const {
  const NDArray& x = backprop.Input(0);
  backprop.Set(0, backprop.OutputGradient() * Where(x > number, 1, Sigmoid(x)));
}

void EluFormula::Gradient(Backprop& backprop) const {
  backprop.ChainRule(Elementwise<EluGradientFormula>({number}), backprop.Input(0));
}

// The exponential that is not chosen must not overflow, or its own gradient would be NaN.
void EluFormula::RecordedGradient(Backprop& backprop) const {
  const NDArray& x = backprop.Input(0);
  const NDArray positive = x > 0;
  const NDArray slope = Where(positive, 1, Exp(Where(positive, 0, x)) * number);
  backprop.Set(0, backprop.OutputGradient() * slope);
}

}  // namespace internal

NDArray Relu(const NDArray& x, const Name& name) { return Apply(internal::ReluOp(), name, x); }
NDArray Tanh(const NDArray& x, const Name& name) { return Apply(internal::TanhOp(), name, x); }
NDArray Sigmoid(const NDArray& x, const Name& name) {
  return Apply(internal::SigmoidOp(), name, x);
}
NDArray Silu(const NDArray& x, const Name& name) { return Apply(internal::SiluOp(), name, x); }
NDArray Gelu(const NDArray& x, const Name& name) { return Apply(internal::GeluOp(), name, x); }
NDArray GeluTanh(const NDArray& x, const Name& name) {
  return Apply(internal::GeluTanhOp(), name, x);
}
NDArray LeakyRelu(const NDArray& x, double slope, const Name& name) {
  return Apply(internal::LeakyReluOp({slope}), name, x);
}

NDArray Elu(const NDArray& x, double alpha, const Name& name) {
  return Apply(internal::EluOp({alpha}), name, x);
}

NDArray Softplus(const NDArray& x, double beta, double threshold, const Name& name) {
  const internal::SoftplusOp op({threshold});
  const internal::OpScope scope(op.name(), name);
  internal::RequireFloating(internal::SpecOf(x), "the input");
  if (beta == 0 || !std::isfinite(beta)) {
    internal::Reject("beta is ", beta, ", but must be finite and not 0");
  }
  return beta == 1 ? Apply(op, name, x) : Apply(op, name, x * beta) / beta;
}

}  // namespace tally
