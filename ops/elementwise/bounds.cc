#include "tally/ops/bounds.h"

#include <cmath>
#include <utility>

#include "tally/base/op_scope.h"
#include "tally/imperative/autograd/backprop.h"
#include "tally/imperative/builtin/basic_ops.h"
#include "tally/ops/arithmetic.h"
#include "tally/ops/common/broadcast.h"
#include "tally/ops/compare.h"
#include "tally/ops/elementwise/bounds_op.h"

namespace tally {
namespace internal {
namespace {

void GiveGradientToWinner(Backprop& backprop, bool greater_wins) {
  NDArray& gradient = backprop.OutputGradient();
  for (const int input : {0, 1}) {
    if (!backprop.Wants(input)) continue;
    const int first = greater_wins ? input : 1 - input;
    const bool last_use = input == 1 || !backprop.Wants(1);
    backprop.Compute(input, MaximumGradientOp(),
                     Pack(last_use ? std::exchange(gradient, {}) : gradient, backprop.Input(first),
                          backprop.Input(1 - first)));
  }
}

void RecordGradientOfWinner(Backprop& backprop, bool greater_wins) {
  const NDArray& gradient = backprop.OutputGradient();
  for (const int input : {0, 1}) {
    if (!backprop.Wants(input)) continue;
    const NDArray& a = backprop.Input(greater_wins ? input : 1 - input);
    const NDArray& b = backprop.Input(greater_wins ? 1 - input : input);
    backprop.Set(input, Where(Less(a, b), 0, Where(Equal(a, b), gradient * 0.5, gradient)));
  }
}

}  // namespace

void AbsFormula::RecordedGradient(Backprop& backprop) {
  const NDArray& gradient = backprop.OutputGradient();
  const NDArray& x = backprop.Input(0);
  backprop.Set(0, Where(x > 0, gradient, Where(x < 0, -gradient, 0)));
}

void MaximumFormula::Save(Saver& saver) { saver.Inputs({0, 1}); }

void MaximumFormula::Gradient(Backprop& backprop) {
  GiveGradientToWinner(backprop, /*greater_wins=*/true);
}

void MaximumFormula::RecordedGradient(Backprop& backprop) {
  RecordGradientOfWinner(backprop, /*greater_wins=*/true);
}

void MinimumFormula::Save(Saver& saver) { MaximumFormula::Save(saver); }

void MinimumFormula::Gradient(Backprop& backprop) {
  GiveGradientToWinner(backprop, /*greater_wins=*/false);
}

void MinimumFormula::RecordedGradient(Backprop& backprop) {
  RecordGradientOfWinner(backprop, /*greater_wins=*/false);
}

void ClipFormula::Save(Saver& saver) {
  saver.Output();
  saver.Inputs({1, 2});
}

void ClipFormula::Gradient(Backprop& backprop) {
  const NDArray& y = backprop.Output();
  NDArray above_low =
      Apply(ClipGradientOp(), {}, std::move(backprop.OutputGradient()), backprop.Input(1), y);
  backprop.Compute(0, ClipGradientOp(), Pack(std::move(above_low), y, backprop.Input(2)));
}

void ClipFormula::RecordedGradient(Backprop& backprop) {
  const NDArray& y = backprop.Output();
  const NDArray above_low = Where(Less(backprop.Input(1), y), backprop.OutputGradient(), 0);
  backprop.Set(0, Where(Less(y, backprop.Input(2)), above_low, 0));
}

}  // namespace internal

using internal::Pack;
using internal::ScalarLike;

NDArray Abs(const NDArray& x, const Name& name) { return Apply(internal::AbsOp(), name, x); }

NDArray Maximum(const NDArray& a, const NDArray& b, const Name& name) {
  return ApplyBroadcast(internal::MaximumOp(), Pack(a, b), name);
}

NDArray Minimum(const NDArray& a, const NDArray& b, const Name& name) {
  return ApplyBroadcast(internal::MinimumOp(), Pack(a, b), name);
}

NDArray Maximum(const NDArray& x, double number, const Name& name) {
  return Maximum(x, ScalarLike(x, number, internal::MaximumOp::kName, name), name);
}

NDArray Minimum(const NDArray& x, double number, const Name& name) {
  return Minimum(x, ScalarLike(x, number, internal::MinimumOp::kName, name), name);
}

NDArray Clip(const NDArray& x, double low, double high, const Name& name) {
  const internal::ClipOp op;
  if (x.defined() && !internal::IsFloating(x.dtype())) {  // No integer stands for these bounds.
    if (high == INFINITY && std::isfinite(low)) return Maximum(x, low, name);
    if (low == -INFINITY && std::isfinite(high)) return Minimum(x, high, name);
  }
  const internal::OpScope scope(op.name(), name);
  if (!(low <= high)) internal::Reject("[", low, ", ", high, "] is no range");
  op.Infer({&internal::SpecOf(x), 1});
  for (const double bound : {low, high}) internal::RequireRepresentable(bound, x.dtype());
  return ApplyBroadcast(
      op, Pack(x, ScalarLike(x, low, op.name(), name), ScalarLike(x, high, op.name(), name)), name);
}

}  // namespace tally
