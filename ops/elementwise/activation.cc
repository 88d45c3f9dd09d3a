#include "tally/ops/activation.h"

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

}  // namespace tally
