// The formulas that a chain's stages can apply.
#pragma once

#include <string_view>

#include "tally/imperative/builtin/basic_ops.h"
#include "tally/ops/elementwise/formulas.h"

namespace tally::internal {

// Comparisons and Where have kernels of their own for every type. These are their float32 forms,
// in which a bool is 0 or 1.
#define TALLY_COMPARISON(Formula, name, condition, if_true) \
  struct Formula {                                          \
    static constexpr std::string_view kName = name;         \
    template <typename V>                                   \
    TALLY_FORMULA V operator()(V a, V b) const {            \
      return Select(condition, V(if_true), V(1 - (if_true))); \
    }                                                       \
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

#define TALLY_AFTER_COMMA(Formula) , Formula
using ChainFormulas = FormulaList<AddFormula TALLY_FOR_EACH_FORMULA(TALLY_AFTER_COMMA), WhereFormula,
                                  EqualFormula, NotEqualFormula, LessFormula, LessEqualFormula,
                                  GreaterFormula, GreaterEqualFormula>;
#undef TALLY_AFTER_COMMA

}  // namespace tally::internal
