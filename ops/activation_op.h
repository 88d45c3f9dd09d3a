#pragma once

#include <numbers>
#include <string_view>

#include "tally/backend/formula.h"
#include "tally/imperative/elementwise.h"

namespace tally::internal {

struct ReluFormula {
  static constexpr std::string_view kName = "relu";
  static constexpr int kInputs = 1;
  static constexpr Types kTypes = Types::kFloating;

  template <typename V>
  TALLY_FORMULA V operator()(V x) const {
    return Max(x, V(0));
  }
  static void Save(Saver& saver);
  static void Gradient(Backprop& backprop);
};
using ReluOp = Elementwise<ReluFormula>;

struct ReluGradientFormula {
  static constexpr std::string_view kName = "relu_gradient";
  static constexpr int kInputs = 2;
  static constexpr Types kTypes = Types::kFloating;

  template <typename V>
  TALLY_FORMULA V operator()(V gradient, V y) const {
    return Select(y <= V(0), V(0), gradient);
  }
};
using ReluGradientOp = Elementwise<ReluGradientFormula>;

struct TanhFormula {
  static constexpr std::string_view kName = "tanh";
  static constexpr int kInputs = 1;
  static constexpr Types kTypes = Types::kFloating;

  template <typename V>
  TALLY_FORMULA V operator()(V x) const {
    return Tanh(x);
  }
  static void Save(Saver& saver);
  static void Gradient(Backprop& backprop);
};
using TanhOp = Elementwise<TanhFormula>;

struct TanhGradientFormula {
  static constexpr std::string_view kName = "tanh_gradient";
  static constexpr int kInputs = 2;
  static constexpr Types kTypes = Types::kFloating;

  template <typename V>
  TALLY_FORMULA V operator()(V gradient, V y) const {
    return gradient * (V(1) - y * y);
  }
};
using TanhGradientOp = Elementwise<TanhGradientFormula>;

struct SigmoidFormula {
  static constexpr std::string_view kName = "sigmoid";
  static constexpr int kInputs = 1;
  static constexpr Types kTypes = Types::kFloating;

  template <typename V>
  TALLY_FORMULA V operator()(V x) const {
    return V(1) / (V(1) + Exp(-x));
  }
  static void Save(Saver& saver);
  static void Gradient(Backprop& backprop);
};
using SigmoidOp = Elementwise<SigmoidFormula>;

struct SigmoidGradientFormula {
  static constexpr std::string_view kName = "sigmoid_gradient";
  static constexpr int kInputs = 2;
  static constexpr Types kTypes = Types::kFloating;

  template <typename V>
  TALLY_FORMULA V operator()(V gradient, V y) const {
    return gradient * (V(1) - y) * y;
  }
};
using SigmoidGradientOp = Elementwise<SigmoidGradientFormula>;

// Beyond this the normal density is 0 even in float64. Stopping here avoids infinity times zero.
inline constexpr double kNormalReach = 40;

template <typename V>
TALLY_FORMULA V NormalCdf(V x) {
  return V(0.5) * Erfc(x * V(-1 / std::numbers::sqrt2));
}

struct GeluFormula {
  static constexpr std::string_view kName = "gelu";
  static constexpr int kInputs = 1;
  static constexpr Types kTypes = Types::kFloating;

  template <typename V>
  TALLY_FORMULA V operator()(V x) const {
    return Max(x, V(-kNormalReach)) * NormalCdf(x);
  }
  static void Save(Saver& saver);
  static void Gradient(Backprop& backprop);
};
using GeluOp = Elementwise<GeluFormula>;

struct GeluGradientFormula {
  static constexpr std::string_view kName = "gelu_gradient";
  static constexpr int kInputs = 2;
  static constexpr Types kTypes = Types::kFloating;

  template <typename V>
  TALLY_FORMULA V operator()(V gradient, V input) const {
    const V x = Min(Max(input, V(-kNormalReach)), V(kNormalReach));
    const V density = V(std::numbers::inv_sqrtpi / std::numbers::sqrt2) * Exp(V(-0.5) * x * x);
    return gradient * (NormalCdf(x) + x * density);
  }
};
using GeluGradientOp = Elementwise<GeluGradientFormula>;

}  // namespace tally::internal
