#pragma once

#include <string_view>

#include "tally/backend/formula.h"
#include "tally/imperative/builtin/elementwise.h"

namespace tally::internal {

struct AbsFormula : ChainRule<struct AbsGradientFormula, Kept::kInput> {
  static constexpr std::string_view kName = "abs";
  static constexpr Types kTypes = Types::kNumeric;

  template <typename V>
  TALLY_FORMULA V operator()(V x) const {
    return Abs(x);
  }
  static void RecordedGradient(Backprop& backprop);
};
using AbsOp = Elementwise<AbsFormula>;

struct AbsGradientFormula {
  static constexpr std::string_view kName = "abs_gradient";

  template <typename V>
  TALLY_FORMULA V operator()(V gradient, V x) const {
    return Select(x > V(0), gradient, Select(x < V(0), -gradient, V(0)));
  }
};

struct MaximumFormula {
  static constexpr std::string_view kName = "maximum";
  static constexpr Types kTypes = Types::kNumeric;

  template <typename V>
  TALLY_FORMULA V operator()(V a, V b) const {
    return Select(IsNan(b), b, Max(a, b));
  }
  static void Save(Saver& saver);
  static void Gradient(Backprop& backprop);
  static void RecordedGradient(Backprop& backprop);
};
using MaximumOp = Elementwise<MaximumFormula>;

struct MinimumFormula {
  static constexpr std::string_view kName = "minimum";
  static constexpr Types kTypes = Types::kNumeric;

  template <typename V>
  TALLY_FORMULA V operator()(V a, V b) const {
    return Select(IsNan(b), b, Min(a, b));
  }
  static void Save(Saver& saver);
  static void Gradient(Backprop& backprop);
  static void RecordedGradient(Backprop& backprop);
};
using MinimumOp = Elementwise<MinimumFormula>;

// Of `a` in Maximum(a, b), which is also that of `b` in Minimum(a, b).
struct MaximumGradientFormula {
  static constexpr std::string_view kName = "maximum_gradient";

  template <typename V>
  TALLY_FORMULA V operator()(V gradient, V a, V b) const {
    return Select(a < b, V(0), Select(a == b, gradient * V(0.5), gradient));
  }
};
using MaximumGradientOp = Elementwise<MaximumGradientFormula>;

struct ClipFormula {
  static constexpr std::string_view kName = "clip";
  static constexpr Types kTypes = Types::kNumeric;

  template <typename V>
  TALLY_FORMULA V operator()(V x, V low, V high) const {
    return Min(Max(x, low), high);
  }
  static void Save(Saver& saver);
  static void Gradient(Backprop& backprop);
  static void RecordedGradient(Backprop& backprop);
};
using ClipOp = Elementwise<ClipFormula>;

// At one of the two bounds.
struct ClipGradientFormula {
  static constexpr std::string_view kName = "clip_gradient";

  template <typename V>
  TALLY_FORMULA V operator()(V gradient, V a, V b) const {
    return Select(a < b, gradient, V(0));
  }
};
using ClipGradientOp = Elementwise<ClipGradientFormula>;

}  // namespace tally::internal
