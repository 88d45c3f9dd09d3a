#include "tally/ops/powers.h"

#include <utility>

#include "tally/base/op_scope.h"
#include "tally/imperative/autograd/backprop.h"
#include "tally/imperative/builtin/basic_ops.h"
#include "tally/ops/arithmetic.h"
#include "tally/ops/common/broadcast.h"
#include "tally/ops/compare.h"
#include "tally/ops/elementwise/powers_op.h"

namespace tally {
namespace internal {

void SqrtFormula::Save(Saver& saver) { saver.Output(); }

void SqrtFormula::Gradient(Backprop& backprop) {
  backprop.Compute(0, DivideOp(),
                   Pack(std::move(backprop.OutputGradient()) * 0.5, backprop.Output()));
}

void PowFormula::Save(Saver& saver) {
  saver.Inputs({0, 1});
  if (saver.Wants(1)) saver.Output();
}

void PowFormula::Gradient(Backprop& backprop) {
  NDArray& gradient = backprop.OutputGradient();
  const NDArray& base = backprop.Input(0);
  const NDArray& exponent = backprop.Input(1);
  if (backprop.Wants(1)) {
    backprop.Compute(1, ExponentGradientOp(), Pack(gradient * backprop.Output(), base, exponent));
  }
  if (backprop.Wants(0)) {
    backprop.Compute(0, BaseGradientOp(), Pack(std::move(gradient), base, exponent));
  }
}

// Where a term vanishes at a base of zero, a base of one keeps infinities out of its derivatives.
void PowFormula::RecordedGradient(Backprop& backprop) {
  const NDArray& gradient = backprop.OutputGradient();
  const NDArray& base = backprop.Input(0);
  const NDArray& exponent = backprop.Input(1);
  const auto one_for_zero = [&](const NDArray& where) {
    return Where(where, Where(Equal(base, 0), 1, base), base);
  };
  if (backprop.Wants(1)) {
    backprop.Set(1, gradient * backprop.Output() * Log(one_for_zero(exponent >= 0)));
  }
  if (backprop.Wants(0)) {
    backprop.Set(0, gradient * (exponent * Pow(one_for_zero(Equal(exponent, 0)), exponent - 1)));
  }
}

namespace {

// A power magnifies the error of a rounded number, so beside bfloat16 the number stays float32.
NDArray PowWithNumber(const NDArray& x, double number, bool is_base, const Name& name) {
  const OpScope scope(PowOp::kName, name);
  RequireRepresentable(number, x.dtype());
  const TensorSpec scalar = TensorSpec::RowMajor(Widened(x.dtype()), {});
  NDArray other = BroadcastOperand(Filled(*StateOf(x).device, scalar, number, {}), x.shape(), name);
  Arrays operands = is_base ? Pack(std::move(other), x) : Pack(x, std::move(other));
  return Invoke(PowOp(), std::move(operands), name, {.result_type = x.dtype()}).front();
}

}  // namespace
}  // namespace internal

using internal::PowOp;

NDArray Exp(const NDArray& x, const Name& name) { return Apply(internal::ExpOp(), name, x); }
NDArray Log(const NDArray& x, const Name& name) { return Apply(internal::LogOp(), name, x); }
NDArray Sqrt(const NDArray& x, const Name& name) { return Apply(internal::SqrtOp(), name, x); }

NDArray Pow(const NDArray& base, const NDArray& exponent, const Name& name) {
  return ApplyBroadcast(PowOp(), internal::Pack(base, exponent), name);
}

NDArray Pow(const NDArray& base, double exponent, const Name& name) {
  const internal::OpScope scope(PowOp::kName, name);
  if (!internal::IsFloating(base.dtype())) {
    internal::RequireRepresentable(exponent, base.dtype());
    if (exponent < 0) {
      internal::Reject(base.dtype(), " cannot hold a power of ", exponent, "; use a floating type");
    }
  }
  // The usual exponents have far cheaper forms.
  if (exponent == 2) return base * base;
  if (exponent == 3) return base * base * base;
  if (exponent == 0.5) return Sqrt(base);
  if (exponent == -0.5) return 1 / Sqrt(base);
  if (exponent == -1) return 1 / base;
  return internal::PowWithNumber(base, exponent, /*is_base=*/false, name);
}

NDArray Pow(double base, const NDArray& exponent, const Name& name) {
  return internal::PowWithNumber(exponent, base, /*is_base=*/true, name);
}

}  // namespace tally
