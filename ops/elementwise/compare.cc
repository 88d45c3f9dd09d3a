#include "tally/ops/compare.h"

#include <cmath>
#include <utility>

#include "tally/imperative/autograd/backprop.h"
#include "tally/imperative/builtin/basic_ops.h"
#include "tally/imperative/builtin/elementwise.h"
#include "tally/ops/common/broadcast.h"
#include "tally/ops/elementwise/compare_op.h"
#include "tally/ops/elementwise/formulas.h"

namespace tally {
namespace internal {
namespace {

constexpr Relation kEqual{.equal = 1};
constexpr Relation kNotEqual{.equal = 1, .negated = 1};
constexpr Relation kLess{.less = 1};
constexpr Relation kLessEqual{.less = 1, .equal = 1};
constexpr Relation kGreater{.greater = 1};
constexpr Relation kGreaterEqual{.equal = 1, .greater = 1};

NDArray Compare(Relation relation, const NDArray& a, const NDArray& b, const Name& name) {
  return ApplyBroadcast(CompareOp(relation), Pack(a, b), name);
}

NDArray Compare(Relation relation, const NDArray& x, double number, const Name& name) {
  // The kernel sees bfloat16 as float32, and so would not round the number to the array's type.
  if (x.defined() && x.dtype() == DType::kBFloat16) {
    number = Convert<float>(Convert<BFloat16>(number));
  }
  return Apply(CompareOp(relation, number), name, x);
}

}  // namespace

Specs CompareOp::Infer(InputSpecs inputs) const {
  RequireSameType(inputs);
  const double size = std::abs(number.value_or(0));
  if (inputs[0].dtype == DType::kInt64 && size >= 0x1p53 && size <= 0x1p63) {
    Reject("the number ", number.value_or(0),
           " is too large to be exact; put it in an array with FromVector");
  }
  Specs results = LikeFirstDense(inputs);
  results.front().dtype = DType::kBool;
  return results;
}

std::optional<FormulaId> CompareOp::formula() const {
  std::string_view name = relation.negated ? NotEqualFormula::kName : EqualFormula::kName;
  if (relation.less) name = relation.equal ? LessEqualFormula::kName : LessFormula::kName;
  if (relation.greater) name = relation.equal ? GreaterEqualFormula::kName : GreaterFormula::kName;
  return FormulaId{name, number.value_or(0)};
}

Attributes CompareOp::attributes() const {
  Attributes attributes = {{"less", relation.less != 0},
                           {"equal", relation.equal != 0},
                           {"greater", relation.greater != 0},
                           {"negated", relation.negated != 0}};
  if (number) attributes.emplace_back("number", *number);
  return attributes;
}

Specs WhereOp::Infer(InputSpecs inputs) const {
  if (inputs[0].dtype != DType::kBool) {
    Reject("the condition is ", inputs[0].dtype, ", but must be bool; compare or Cast it first");
  }
  RequireSameType(inputs.subspan(1));
  Specs results = LikeFirstDense(Specs{inputs[1], inputs[2], inputs[0]});
  results.front().dtype = inputs[1].dtype;
  return results;
}

void WhereOp::Save(Saver& saver) const { saver.Input(0); }

void WhereOp::Gradient(Backprop& backprop) const {
  NDArray& gradient = backprop.OutputGradient();
  const NDArray zeros = BroadcastTo(ScalarLike(gradient, 0, kName, {}), gradient.shape(), {});
  const NDArray& condition = backprop.Input(0);
  if (backprop.Wants(1)) {
    NDArray chosen = backprop.Wants(2) ? gradient : std::exchange(gradient, {});
    backprop.Compute(1, *this, Pack(condition, std::move(chosen), zeros));
  }
  if (backprop.Wants(2)) backprop.Compute(2, *this, Pack(condition, zeros, std::move(gradient)));
}

}  // namespace internal

using internal::Compare;
using internal::LineOf;
using internal::Take;
using internal::WhereOp;

NDArray Equal(const NDArray& a, const NDArray& b, const Name& name) {
  return Compare(internal::kEqual, a, b, name);
}

NDArray NotEqual(const NDArray& a, const NDArray& b, const Name& name) {
  return Compare(internal::kNotEqual, a, b, name);
}

NDArray Less(const NDArray& a, const NDArray& b, const Name& name) {
  return Compare(internal::kLess, a, b, name);
}

NDArray LessEqual(const NDArray& a, const NDArray& b, const Name& name) {
  return Compare(internal::kLessEqual, a, b, name);
}

NDArray Greater(const NDArray& a, const NDArray& b, const Name& name) {
  return Compare(internal::kGreater, a, b, name);
}

NDArray GreaterEqual(const NDArray& a, const NDArray& b, const Name& name) {
  return Compare(internal::kGreaterEqual, a, b, name);
}

NDArray Equal(const NDArray& x, double number, const Name& name) {
  return Compare(internal::kEqual, x, number, name);
}

NDArray NotEqual(const NDArray& x, double number, const Name& name) {
  return Compare(internal::kNotEqual, x, number, name);
}

NDArray Less(const NDArray& x, double number, const Name& name) {
  return Compare(internal::kLess, x, number, name);
}

NDArray LessEqual(const NDArray& x, double number, const Name& name) {
  return Compare(internal::kLessEqual, x, number, name);
}

NDArray Greater(const NDArray& x, double number, const Name& name) {
  return Compare(internal::kGreater, x, number, name);
}

NDArray GreaterEqual(const NDArray& x, double number, const Name& name) {
  return Compare(internal::kGreaterEqual, x, number, name);
}

NDArray IsNan(const NDArray& x, const Name& name) {
  const internal::OpScope scope("is_nan", name);
  return NotEqual(x, x);
}

NDArray operator<(Operand a, Operand b) { return Less(Take(a), Take(b), LineOf(a)); }
NDArray operator<=(Operand a, Operand b) { return LessEqual(Take(a), Take(b), LineOf(a)); }
NDArray operator>(Operand a, Operand b) { return Greater(Take(a), Take(b), LineOf(a)); }
NDArray operator>=(Operand a, Operand b) { return GreaterEqual(Take(a), Take(b), LineOf(a)); }
NDArray operator<(Operand x, double number) { return Less(Take(x), number, LineOf(x)); }
NDArray operator<=(Operand x, double number) { return LessEqual(Take(x), number, LineOf(x)); }
NDArray operator>(Operand x, double number) { return Greater(Take(x), number, LineOf(x)); }
NDArray operator>=(Operand x, double number) { return GreaterEqual(Take(x), number, LineOf(x)); }
NDArray operator<(double number, Operand x) { return std::move(x) > number; }
NDArray operator<=(double number, Operand x) { return std::move(x) >= number; }
NDArray operator>(double number, Operand x) { return std::move(x) < number; }
NDArray operator>=(double number, Operand x) { return std::move(x) <= number; }

NDArray Where(const NDArray& condition, const NDArray& a, const NDArray& b, const Name& name) {
  return ApplyBroadcast(WhereOp(), internal::Pack(condition, a, b), name);
}

NDArray Where(const NDArray& condition, const NDArray& a, double b, const Name& name) {
  return Where(condition, a, internal::ScalarLike(a, b, WhereOp::kName, name), name);
}

NDArray Where(const NDArray& condition, double a, const NDArray& b, const Name& name) {
  return Where(condition, internal::ScalarLike(b, a, WhereOp::kName, name), b, name);
}

}  // namespace tally
