// Every elementwise formula in ops/. Being listed gives one its kernel on each backend.
#pragma once

#include "tally/ops/elementwise/activation_op.h"
#include "tally/ops/elementwise/arithmetic_op.h"
#include "tally/ops/elementwise/bounds_op.h"
#include "tally/ops/elementwise/math_op.h"
#include "tally/ops/elementwise/powers_op.h"

#define TALLY_FOR_EACH_FORMULA(APPLY) \
  APPLY(NegateFormula)                \
  APPLY(SubtractFormula)              \
  APPLY(MultiplyFormula)              \
  APPLY(DivideFormula)                \
  APPLY(DivisorGradientFormula)       \
  APPLY(AddScalarFormula)             \
  APPLY(SubtractScalarFormula)        \
  APPLY(MultiplyScalarFormula)        \
  APPLY(DivideScalarFormula)          \
  APPLY(ScalarSubtractFormula)        \
  APPLY(ScalarDivideFormula)          \
  APPLY(ScalarDivideGradientFormula)  \
  APPLY(ReluFormula)                  \
  APPLY(ReluGradientFormula)          \
  APPLY(TanhFormula)                  \
  APPLY(TanhGradientFormula)          \
  APPLY(SigmoidFormula)               \
  APPLY(SigmoidGradientFormula)       \
  APPLY(SiluFormula)                  \
  APPLY(SiluGradientFormula)          \
  APPLY(GeluFormula)                  \
  APPLY(GeluGradientFormula)          \
  APPLY(LeakyReluFormula)             \
  APPLY(LeakyReluGradientFormula)     \
  APPLY(GeluTanhFormula)              \
  APPLY(GeluTanhGradientFormula)      \
  APPLY(ExpFormula)                   \
  APPLY(LogFormula)                   \
  APPLY(SqrtFormula)                  \
  APPLY(PowFormula)                   \
  APPLY(BaseGradientFormula)          \
  APPLY(ExponentGradientFormula)      \
  APPLY(AbsFormula)                   \
  APPLY(AbsGradientFormula)           \
  APPLY(MaximumFormula)               \
  APPLY(MinimumFormula)               \
  APPLY(MaximumGradientFormula)       \
  APPLY(ClipFormula)                  \
  APPLY(ClipGradientFormula)          \
  APPLY(SoftplusFormula)              \
  APPLY(SoftplusGradientFormula)      \
  APPLY(EluFormula)                   \
  APPLY(EluGradientFormula)           \
  APPLY(SinFormula)                   \
  APPLY(CosFormula)                   \
  APPLY(ErfFormula)                   \
  APPLY(Log1pFormula)                 \
  APPLY(FloorFormula)                 \
  APPLY(RoundFormula)                 \
  APPLY(SignFormula)                  \
  APPLY(SquaredDifferenceFormula)

namespace tally::internal {

// Comparisons and Where have kernels of their own for every type. These are their float32 forms,
// in which a bool is 0 or 1.
#define TALLY_COMPARISON(Formula, name, condition, if_true)   \
  struct Formula {                                            \
    static constexpr std::string_view kName = name;           \
    template <typename V>                                     \
    TALLY_FORMULA V operator()(V a, V b) const {              \
      return Select(condition, V(if_true), V(1 - (if_true))); \
    }                                                         \
  }
TALLY_COMPARISON(EqualFormula, "equal", a == b, 1);
TALLY_COMPARISON(NotEqualFormula, "not_equal", a == b, 0);
TALLY_COMPARISON(LessFormula, "less", a < b, 1);
TALLY_COMPARISON(LessEqualFormula, "less_equal", a <= b, 1);
TALLY_COMPARISON(GreaterFormula, "greater", a > b, 1);
TALLY_COMPARISON(GreaterEqualFormula, "greater_equal", a >= b, 1);
#undef TALLY_COMPARISON

struct WhereFormula {
  static constexpr std::string_view kName = "where";

  template <typename V>
  TALLY_FORMULA V operator()(V condition, V a, V b) const {
    return Select(condition == V(0), b, a);
  }
};

template <typename... Formulas>
struct FormulaList {};

// The formulas that a chain's stages can apply.
#define TALLY_AFTER_COMMA(Formula) , Formula
using ChainFormulas = FormulaList<AddFormula TALLY_FOR_EACH_FORMULA(TALLY_AFTER_COMMA),
                                  WhereFormula, EqualFormula, NotEqualFormula, LessFormula,
                                  LessEqualFormula, GreaterFormula, GreaterEqualFormula>;
#undef TALLY_AFTER_COMMA

}  // namespace tally::internal
