#pragma once

#include <string_view>

#include "tally/backend/formula.h"
#include "tally/ops/elementwise/arithmetic_op.h"

namespace tally::internal {

struct ExpFormula : ChainRule<MultiplyFormula, Kept::kOutput> {
  static constexpr std::string_view kName = "exp";

  template <typename V>
  TALLY_FORMULA V operator()(V x) const {
    return Exp(x);
  }
};
using ExpOp = Elementwise<ExpFormula>;

struct LogFormula : ChainRule<DivideFormula, Kept::kInput> {
  static constexpr std::string_view kName = "log";

  template <typename V>
  TALLY_FORMULA V operator()(V x) const {
    return Log(x);
  }
};
using LogOp = Elementwise<LogFormula>;

struct SqrtFormula {
  static constexpr std::string_view kName = "sqrt";

  template <typename V>
  TALLY_FORMULA V operator()(V x) const {
    return Sqrt(x);
  }
  static void Save(Saver& saver);
  static void Gradient(Backprop& backprop);
};
using SqrtOp = Elementwise<SqrtFormula>;

struct PowFormula {
  static constexpr std::string_view kName = "pow";
  static constexpr Types kTypes = Types::kNumeric;

  template <typename V>
  TALLY_FORMULA V operator()(V base, V exponent) const {
    return Pow(base, exponent);
  }
  static void Save(Saver& saver);
  static void Gradient(Backprop& backprop);
  static void RecordedGradient(Backprop& backprop);
};
using PowOp = Elementwise<PowFormula>;

struct BaseGradientFormula {
  static constexpr std::string_view kName = "base_gradient";

  template <typename V>
  TALLY_FORMULA V operator()(V gradient, V base, V exponent) const {
    return Select(exponent == V(0), V(0), gradient * (exponent * Pow(base, exponent - V(1))));
  }
};
using BaseGradientOp = Elementwise<BaseGradientFormula>;

// `scaled` is the gradient times the power.
struct ExponentGradientFormula {
  static constexpr std::string_view kName = "exponent_gradient";

  template <typename V>
  TALLY_FORMULA V operator()(V scaled, V base, V exponent) const {
    const V slope = scaled * Log(base);
    return Select(base == V(0), Select(exponent >= V(0), V(0), slope), slope);
  }
};
using ExponentGradientOp = Elementwise<ExponentGradientFormula>;

}  // namespace tally::internal
