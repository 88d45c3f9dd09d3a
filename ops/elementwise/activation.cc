#include "tally/ops/activation.h"

#include "tally/imperative/autograd/backprop.h"
#include "tally/ops/elementwise/activation_op.h"

namespace tally {
namespace internal {

// Unless the slope is negative, the output has the input's sign, and can take its memory.
void LeakyReluFormula::Save(Saver& saver) const {
  if (number >= 0) return saver.Output();
  saver.Input(0);
}

void LeakyReluFormula::Gradient(Backprop& backprop) const {
  backprop.ChainRule(LeakyReluGradientOp({number}),
                     number >= 0 ? backprop.Output() : backprop.Input(0));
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
