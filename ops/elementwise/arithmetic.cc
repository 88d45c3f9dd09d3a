#include "tally/ops/arithmetic.h"

#include <utility>

#include "tally/imperative/autograd/backprop.h"
#include "tally/ops/common/broadcast.h"
#include "tally/ops/elementwise/arithmetic_op.h"

namespace tally {
namespace internal {
namespace {

[[gnu::always_inline]] inline NDArray ApplyToPair(const Operator& op, NDArray a, NDArray b,
                                                  const Name& name) {
  if (!a.defined() || !b.defined() || SpecOf(a).shape != SpecOf(b).shape) [[unlikely]] {
    return ApplyBroadcast(op, Pack(std::move(a), std::move(b)), name);
  }
  return std::move(Invoke(op, Pack(std::move(a), std::move(b)), name).front());
}

NDArray Combine(const Operator& op, const NDArray& a, const NDArray& b, const Name& name) {
  return ApplyToPair(op, a, b, name);
}

NDArray Combine(const Operator& op, Operand& a, Operand& b) {
  return ApplyToPair(op, Take(a), Take(b), LineOf(a));
}

NDArray Map(const Operator& op, Operand& x) { return Apply(op, LineOf(x), Take(x)); }

// The output's gradient, for its last use.
NDArray TakeGradient(Backprop& backprop) { return std::move(backprop.OutputGradient()); }

// The output's gradient for input 0. It is moved unless input 1, which comes later, needs it.
NDArray GradientForFirst(Backprop& backprop) {
  return backprop.Wants(1) ? backprop.OutputGradient() : TakeGradient(backprop);
}

}  // namespace

void NegateFormula::Gradient(Backprop& backprop) { backprop.ChainRule(NegateOp()); }

void SubtractFormula::Gradient(Backprop& backprop) {
  if (backprop.Wants(0)) backprop.Set(0, GradientForFirst(backprop));
  if (backprop.Wants(1)) backprop.Compute(1, NegateOp(), Pack(TakeGradient(backprop)));
}

void MultiplyFormula::Save(Saver& saver) {
  if (saver.Wants(0)) saver.Input(1);
  if (saver.Wants(1)) saver.Input(0);
}

void MultiplyFormula::Gradient(Backprop& backprop) {
  if (backprop.Wants(0)) {
    backprop.Compute(0, MultiplyOp(), Pack(GradientForFirst(backprop), backprop.Input(1)));
  }
  if (backprop.Wants(1)) {
    backprop.Compute(1, MultiplyOp(), Pack(TakeGradient(backprop), backprop.Input(0)));
  }
}

void DivideFormula::Save(Saver& saver) {
  if (saver.Wants(1)) saver.Input(0);
  saver.Input(1);
}

void DivideFormula::Gradient(Backprop& backprop) {
  if (backprop.Wants(0)) {
    backprop.Compute(0, DivideOp(), Pack(GradientForFirst(backprop), backprop.Input(1)));
  }
  if (backprop.Wants(1)) {
    backprop.Compute(1, DivisorGradientOp(),
                     Pack(TakeGradient(backprop), backprop.Input(0), backprop.Input(1)));
  }
}

void DivideFormula::RecordedGradient(Backprop& backprop) {
  const NDArray& divisor = backprop.Input(1);
  const NDArray share = TakeGradient(backprop) / divisor;
  if (backprop.Wants(0)) backprop.Set(0, share);
  if (backprop.Wants(1)) backprop.Set(1, -share * (backprop.Input(0) / divisor));
}

void AddScalarFormula::Gradient(Backprop& backprop) { backprop.Set(0, TakeGradient(backprop)); }

void SubtractScalarFormula::Gradient(Backprop& backprop) { AddScalarFormula::Gradient(backprop); }

void MultiplyScalarFormula::Gradient(Backprop& backprop) const {
  backprop.ChainRule(MultiplyScalarOp(*this));
}

void DivideScalarFormula::Gradient(Backprop& backprop) const {
  backprop.ChainRule(DivideScalarOp(*this));
}

void ScalarSubtractFormula::Gradient(Backprop& backprop) { NegateFormula::Gradient(backprop); }

void ScalarDivideFormula::Save(Saver& saver) { saver.Input(0); }

void ScalarDivideFormula::Gradient(Backprop& backprop) const {
  backprop.ChainRule(ScalarDivideGradientOp({number}), backprop.Input(0));
}

void ScalarDivideFormula::RecordedGradient(Backprop& backprop) const {
  const NDArray& x = backprop.Input(0);
  backprop.Set(0, TakeGradient(backprop) * (-number / x / x));
}

}  // namespace internal

using internal::Combine;
using internal::Map;

NDArray Add(const NDArray& a, const NDArray& b, const Name& name) {
  return Combine(internal::AddOp(), a, b, name);
}

NDArray Subtract(const NDArray& a, const NDArray& b, const Name& name) {
  return Combine(internal::SubtractOp(), a, b, name);
}

NDArray Multiply(const NDArray& a, const NDArray& b, const Name& name) {
  return Combine(internal::MultiplyOp(), a, b, name);
}

NDArray Divide(const NDArray& a, const NDArray& b, const Name& name) {
  return Combine(internal::DivideOp(), a, b, name);
}

NDArray operator+(Operand a, Operand b) { return Combine(internal::AddOp(), a, b); }
NDArray operator-(Operand a, Operand b) { return Combine(internal::SubtractOp(), a, b); }
NDArray operator*(Operand a, Operand b) { return Combine(internal::MultiplyOp(), a, b); }
NDArray operator/(Operand a, Operand b) { return Combine(internal::DivideOp(), a, b); }
NDArray operator-(Operand x) { return Map(internal::NegateOp(), x); }

NDArray operator+(Operand x, double number) { return Map(internal::AddScalarOp({number}), x); }
NDArray operator-(Operand x, double number) { return Map(internal::SubtractScalarOp({number}), x); }
NDArray operator*(Operand x, double number) { return Map(internal::MultiplyScalarOp({number}), x); }
NDArray operator/(Operand x, double number) { return Map(internal::DivideScalarOp({number}), x); }
NDArray operator+(double number, Operand x) { return Map(internal::AddScalarOp({number}), x); }
NDArray operator-(double number, Operand x) { return Map(internal::ScalarSubtractOp({number}), x); }
NDArray operator*(double number, Operand x) { return Map(internal::MultiplyScalarOp({number}), x); }
NDArray operator/(double number, Operand x) { return Map(internal::ScalarDivideOp({number}), x); }

}  // namespace tally
