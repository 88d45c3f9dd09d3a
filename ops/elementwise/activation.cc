#include "tally/ops/activation.h"

#include <utility>

#include "tally/imperative/autograd/backprop.h"
#include "tally/ops/elementwise/activation_op.h"

namespace tally {
namespace internal {
namespace {

void SaveOutputOfSquashing(Saver& saver) {
  saver.Output();
  if (saver.policy().activations_save_inputs) saver.Input(0);
}

}  // namespace

void ReluFormula::Save(Saver& saver) { saver.Output(); }

void ReluFormula::Gradient(Backprop& backprop) {
  backprop.ChainRule(ReluGradientOp(), backprop.Output());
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

void TanhFormula::Save(Saver& saver) { SaveOutputOfSquashing(saver); }

void TanhFormula::Gradient(Backprop& backprop) {
  backprop.ChainRule(TanhGradientOp(), backprop.Output());
}

void SigmoidFormula::Save(Saver& saver) { SaveOutputOfSquashing(saver); }

void SigmoidFormula::Gradient(Backprop& backprop) {
  backprop.ChainRule(SigmoidGradientOp(), backprop.Output());
}

void SiluFormula::Save(Saver& saver) { saver.Input(0); }

void SiluFormula::Gradient(Backprop& backprop) {
  backprop.ChainRule(SiluGradientOp(), backprop.Input(0));
}

void GeluFormula::Save(Saver& saver) { saver.Input(0); }

void GeluFormula::Gradient(Backprop& backprop) {
  backprop.ChainRule(GeluGradientOp(), backprop.Input(0));
}

void GeluTanhFormula::Save(Saver& saver) { saver.Input(0); }

void GeluTanhFormula::Gradient(Backprop& backprop) {
  backprop.ChainRule(GeluTanhGradientOp(), backprop.Input(0));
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
