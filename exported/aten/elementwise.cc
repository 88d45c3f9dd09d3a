// ATen's operators that work element by element. An operand takes the type of the result, which
// the file declares, so PyTorch's rules of promotion are needed only for comparisons.

#include <cmath>
#include <functional>
#include <limits>
#include <numbers>
#include <utility>

#include "tally/base/context.h"
#include "tally/base/message.h"
#include "tally/exported/aten/call.h"
#include "tally/ops/activation.h"
#include "tally/ops/arithmetic.h"
#include "tally/ops/bounds.h"
#include "tally/ops/compare.h"
#include "tally/ops/math.h"
#include "tally/ops/powers.h"
#include "tally/ops/views.h"

namespace tally::internal::exported {
namespace {

template <NDArray (*kFunction)(const NDArray&, const Name&)>
NDArray Unary(AtenCall& call) {
  return kFunction(call.Operand("self"), {});
}

// `combine` takes an array, and an array or a number. Tally's bools have no arithmetic.
template <typename Combine>
NDArray Arithmetic(AtenCall& call, DType dtype, double scale, const Combine& combine) {
  if (dtype == DType::kBool) dtype = DType::kInt32;
  NDArray self = call.Operand("self", dtype);
  if (!call.IsTensor("other")) return combine(std::move(self), call.Real("other") * scale);
  NDArray other = call.Operand("other", dtype);
  return combine(std::move(self), scale == 1 ? std::move(other) : std::move(other) * scale);
}

template <typename Combine>
NDArray Scaled(AtenCall& call) {
  return Arithmetic(call, call.dtype(), call.Real("alpha", 1), Combine());
}

NDArray Truncated(const NDArray& x) { return Sign(x) * Floor(Abs(x)); }

// Float64 divides all integers of a size or an index exactly, and does not round a quotient of
// float32 up to the next whole number.
NDArray WideQuotient(const NDArray& a, const NDArray& b) {
  return As(a, DType::kFloat64) / As(b, DType::kFloat64);
}

NDArray Quotient(AtenCall& call, std::string_view rounding) {
  if (rounding == "floor") return Floor(WideQuotient(call.Operand("self"), call.Operand("other")));
  const DType dtype = IsFloating(call.dtype()) ? call.dtype() : DType::kFloat64;
  NDArray quotient = Arithmetic(call, dtype, 1, std::divides());
  return rounding.empty() ? quotient : Truncated(quotient);
}

NDArray Remainder(AtenCall& call, NDArray (*round)(const NDArray&)) {
  const NDArray self = call.Operand("self");
  const NDArray other = call.Operand("other");
  return self - As(round(WideQuotient(self, other)).Detach(), call.dtype()) * other;
}

NDArray Power(AtenCall& call) {
  if (call.IsTensor("exponent")) return Pow(call.Operand("self"), call.Operand("exponent"));
  return Pow(call.Operand("self"), call.Real("exponent"));
}

template <NDArray (*kOfArrays)(const NDArray&, const NDArray&, const Name&),
          NDArray (*kWithNumber)(const NDArray&, double, const Name&)>
NDArray Comparison(AtenCall& call) {
  const NDArray self = call.Self();
  if (!call.IsTensor("other")) return kWithNumber(self, call.Real("other"), {});
  const NDArray other = call.Tensor("other");
  DType dtype = self.dtype();
  if (other.dtype() != dtype) {
    dtype = IsFloating(dtype) || IsFloating(other.dtype()) ? DType::kFloat32 : DType::kInt64;
  }
  return kOfArrays(As(self, dtype), As(other, dtype), {});
}

// The bitwise operators are logical ones for bools, and Tally has none for integers.
NDArray Truth(AtenCall& call, std::string_view name) {
  if (call.dtype() != DType::kBool) Reject("Tally has it only for bools");
  return call.Operand(name);
}

// Unlike Clip, it passes the gradient of an element that lies on a bound.
NDArray Clamp(AtenCall& call) {
  NDArray x = call.Operand("self");
  for (const bool lower : {true, false}) {
    if (!call.Has(lower ? "min" : "max")) continue;
    const NDArray bound = call.Operand(lower ? "min" : "max");
    x = Where(lower ? Less(x, bound) : Greater(x, bound), bound, x);
  }
  return x;
}

// Masks hold the lowest float32, which bfloat16 would make an infinity.
NDArray Chosen(AtenCall& call, std::string_view condition, std::string_view a, std::string_view b) {
  const Override exact(context.autocast, false);
  return Where(call.Operand(condition, DType::kBool), call.Operand(a), call.Operand(b));
}

NDArray HardSigmoid(const NDArray& x) { return Clip(x + 3, 0, 6) / 6; }

NDArray ScaledElu(const NDArray& x, double alpha, double scale) {
  return scale == 1 ? Elu(x, alpha) : Elu(x, alpha) * scale;
}

void AddActivations(AtenTable& table) {
  table.Add("relu", Unary<Relu>);
  table.Add("tanh", Unary<tally::Tanh>);
  table.Add("sigmoid", Unary<Sigmoid>);
  table.Add("silu", Unary<Silu>);
  table.Add("gelu", [](AtenCall& c) {
    return c.Text("approximate", "none") == "tanh" ? GeluTanh(c.Self()) : Gelu(c.Self());
  });
  table.Add("leaky_relu",
            [](AtenCall& c) { return LeakyRelu(c.Self(), c.Real("negative_slope", 0.01)); });
  table.Add("elu", [](AtenCall& c) {
    if (c.Real("input_scale", 1) != 1) Reject("input_scale must be 1");
    return ScaledElu(c.Self(), c.Real("alpha", 1), c.Real("scale", 1));
  });
  table.Add("selu", [](AtenCall& c) {
    return ScaledElu(c.Self(), 1.6732632423543772, 1.0507009873554805);
  });
  table.Add("softplus", [](AtenCall& c) {
    return Softplus(c.Self(), c.Real("beta", 1), c.Real("threshold", 20));
  });
  table.Add("log_sigmoid", [](AtenCall& c) { return -Softplus(-c.Self()); });
  table.Add("mish", [](AtenCall& c) { return c.Self() * Tanh(Softplus(c.Self())); });
  table.Add("hardtanh", [](AtenCall& c) {
    return Clip(c.Self(), c.Real("min_val", -1), c.Real("max_val", 1));
  });
  table.Add("relu6", [](AtenCall& c) { return Clip(c.Self(), 0, 6); });
  table.Add("hardsigmoid", [](AtenCall& c) { return HardSigmoid(c.Self()); });
  table.Add("hardswish", [](AtenCall& c) { return c.Self() * HardSigmoid(c.Self()); });
  table.Add("prelu", [](AtenCall& c) {
    const NDArray x = c.Self();
    NDArray slopes = c.Tensor("weight");
    for (int axis = 2; axis < x.shape().rank(); ++axis) slopes = Unsqueeze(slopes, -1);
    return Where(x > 0, x, x * slopes);
  });
  table.Add("glu", [](AtenCall& c) {
    const int axis = c.Axis("dim", -1);
    const int64_t half = c.Self().shape()[axis] / 2;
    return Slice(c.Self(), axis, 0, half) * Sigmoid(Slice(c.Self(), axis, half, 2 * half));
  });
}

void AddFunctions(AtenTable& table) {
  table.Add("exp", Unary<tally::Exp>);
  table.Add("log", Unary<tally::Log>);
  table.Add("log1p", Unary<tally::Log1p>);
  table.Add("sqrt", Unary<tally::Sqrt>);
  table.Add("sin", Unary<tally::Sin>);
  table.Add("cos", Unary<tally::Cos>);
  table.Add("erf", Unary<tally::Erf>);
  table.Add("abs", Unary<tally::Abs>);
  table.Add("floor", Unary<tally::Floor>);
  table.Add("round", Unary<tally::Round>);
  table.Add("sign sgn", Unary<tally::Sign>);
  table.Add("ceil", [](AtenCall& c) { return -Floor(-c.Self()); });
  table.Add("trunc", [](AtenCall& c) { return Truncated(c.Self()); });
  table.Add("neg", [](AtenCall& c) { return -c.Operand("self"); });
  table.Add("reciprocal", [](AtenCall& c) { return 1 / c.Operand("self"); });
  table.Add("rsqrt", [](AtenCall& c) { return 1 / Sqrt(c.Operand("self")); });
  table.Add("square", [](AtenCall& c) { return Pow(c.Operand("self"), 2); });
  // Unlike Exp(x) - 1, this keeps its digits near zero.
  table.Add("expm1", [](AtenCall& c) {
    const NDArray x = c.Operand("self");
    return Where(x < 0, Elu(x), tally::Tanh(x / 2) * (Exp(x) + 1));
  });
  table.Add("log2", [](AtenCall& c) { return Log(c.Operand("self")) / std::numbers::ln2; });
  table.Add("log10", [](AtenCall& c) { return Log(c.Operand("self")) / std::numbers::ln10; });
  table.Add("nan_to_num", [](AtenCall& c) {
    constexpr double kMost = std::numeric_limits<float>::max();
    const NDArray x = c.Self();
    const NDArray low = Where(Equal(x, -INFINITY), c.Real("neginf", -kMost), x);
    const NDArray high = Where(Equal(x, INFINITY), c.Real("posinf", kMost), low);
    return Where(IsNan(x), c.Real("nan", 0), high);
  });
  table.Add("clamp clip clamp_min clamp_max", Clamp);
}

void AddLogic(AtenTable& table) {
  table.Add("eq", Comparison<Equal, Equal>);
  table.Add("ne", Comparison<NotEqual, NotEqual>);
  table.Add("lt", Comparison<Less, Less>);
  table.Add("le", Comparison<LessEqual, LessEqual>);
  table.Add("gt", Comparison<Greater, Greater>);
  table.Add("ge", Comparison<GreaterEqual, GreaterEqual>);
  table.Add("isnan", [](AtenCall& c) { return IsNan(c.Self()); });
  table.Add("isinf",
            [](AtenCall& c) { return Equal(Abs(As(c.Self(), DType::kFloat32)), INFINITY); });
  table.Add("isfinite",
            [](AtenCall& c) { return Less(Abs(As(c.Self(), DType::kFloat32)), INFINITY); });
  table.Add("logical_not bitwise_not", [](AtenCall& c) { return Equal(Truth(c, "self"), 0); });
  table.Add("logical_and bitwise_and __and__",
            [](AtenCall& c) { return Where(Truth(c, "self"), Truth(c, "other"), 0); });
  table.Add("logical_or bitwise_or __or__",
            [](AtenCall& c) { return Where(Truth(c, "self"), 1, Truth(c, "other")); });
  table.Add("logical_xor bitwise_xor __xor__",
            [](AtenCall& c) { return NotEqual(Truth(c, "self"), Truth(c, "other")); });
  table.Add("where", [](AtenCall& c) { return Chosen(c, "condition", "self", "other"); });
  table.Add("masked_fill", [](AtenCall& c) { return Chosen(c, "mask", "value", "self"); });
}

}  // namespace

void AddElementwise(AtenTable& table) {
  table.Add("add", Scaled<std::plus<>>);
  table.Add("sub subtract", Scaled<std::minus<>>);
  table.Add("mul multiply", Scaled<std::multiplies<>>);
  table.Add("rsub", [](AtenCall& c) {
    return c.Operand("other") - c.Operand("self") * c.Real("alpha", 1);
  });
  table.Add("div divide true_divide",
            [](AtenCall& c) { return Quotient(c, c.Text("rounding_mode", "")); });
  table.Add("floor_divide", [](AtenCall& c) { return Quotient(c, "floor"); });
  table.Add("remainder",
            [](AtenCall& c) { return Remainder(c, [](const NDArray& x) { return Floor(x); }); });
  table.Add("fmod", [](AtenCall& c) { return Remainder(c, Truncated); });
  table.Add("lerp", [](AtenCall& c) {
    return c.Self() + (c.Tensor("end") - c.Self()) * c.Operand("weight");
  });
  table.Add("addcmul", [](AtenCall& c) {
    const NDArray product = c.Tensor("tensor1") * c.Tensor("tensor2");
    return c.Self() + (c.Real("value", 1) == 1 ? product : product * c.Real("value"));
  });
  table.Add(kWithValues, [](AtenCall& c) {
    const NDArray finite = Where(Less(Abs(c.Self()), INFINITY), c.Self(), 0);
    return c.Tensor("values").Detach() + (finite - finite.Detach());
  });
  table.Add("pow", Power);
  table.Add("maximum", [](AtenCall& c) { return Maximum(c.Operand("self"), c.Operand("other")); });
  table.Add("minimum", [](AtenCall& c) { return Minimum(c.Operand("self"), c.Operand("other")); });
  AddActivations(table);
  AddFunctions(table);
  AddLogic(table);
}

}  // namespace tally::internal::exported
