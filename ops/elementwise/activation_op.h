#pragma once

#include <numbers>
#include <string_view>

#include "tally/backend/formula.h"
#include "tally/imperative/builtin/elementwise.h"

namespace tally::internal {

struct ReluFormula : ChainRule<struct ReluGradientFormula, Kept::kOutput> {
  static constexpr std::string_view kName = "relu";

  template <typename V>
  TALLY_FORMULA V operator()(V x) const {
    return Max(x, V(0));
  }
  static void RecordedGradient(Backprop& backprop);
};
using ReluOp = Elementwise<ReluFormula>;

struct ReluGradientFormula {
  static constexpr std::string_view kName = "relu_gradient";

  template <typename V>
  TALLY_FORMULA V operator()(V gradient, V y) const {
    return Select(y <= V(0), V(0), gradient);
  }
};

struct LeakyReluFormula {
  static constexpr std::string_view kName = "leaky_relu";

  template <typename V>
  TALLY_FORMULA V operator()(V x) const {
    return Select(x > V(0), x, x * V(number));
  }
  void Save(Saver& saver) const;
  void Gradient(Backprop& backprop) const;
  void RecordedGradient(Backprop& backprop) const;

  double number;
};
using LeakyReluOp = Elementwise<LeakyReluFormula>;

struct LeakyReluGradientFormula {
  static constexpr std::string_view kName = "leaky_relu_gradient";

  template <typename V>
  TALLY_FORMULA V operator()(V gradient, V x) const {
    return Select(x > V(0), gradient, gradient * V(number));
  }

  double number;
};
using LeakyReluGradientOp = Elementwise<LeakyReluGradientFormula>;

struct TanhFormula : ChainRule<struct TanhGradientFormula, Kept::kSquashedOutput> {
  static constexpr std::string_view kName = "tanh";

  template <typename V>
  TALLY_FORMULA V operator()(V x) const {
    return Tanh(x);
  }
  static void RecordedGradient(Backprop& backprop);
};
using TanhOp = Elementwise<TanhFormula>;

struct TanhGradientFormula {
  static constexpr std::string_view kName = "tanh_gradient";

  template <typename V>
  TALLY_FORMULA V operator()(V gradient, V y) const {
    return gradient * (V(1) - y * y);
  }
};

struct SigmoidFormula : ChainRule<struct SigmoidGradientFormula, Kept::kSquashedOutput> {
  static constexpr std::string_view kName = "sigmoid";

  template <typename V>
  TALLY_FORMULA V operator()(V x) const {
    return V(1) / (V(1) + Exp(-x));
  }
  static void RecordedGradient(Backprop& backprop);
};
using SigmoidOp = Elementwise<SigmoidFormula>;

struct SigmoidGradientFormula {
  static constexpr std::string_view kName = "sigmoid_gradient";

  template <typename V>
  TALLY_FORMULA V operator()(V gradient, V y) const {
    return gradient * (V(1) - y) * y;
  }
};

// Beyond this the sigmoid is 0 or 1 even in float64. Stopping here avoids infinity times zero.
inline constexpr double kSigmoidReach = 1000;

struct SiluFormula : ChainRule<struct SiluGradientFormula, Kept::kInput> {
  static constexpr std::string_view kName = "silu";

  template <typename V>
  TALLY_FORMULA V operator()(V x) const {
    return Max(x, V(-kSigmoidReach)) * SigmoidFormula()(x);
  }
  static void RecordedGradient(Backprop& backprop);
};
using SiluOp = Elementwise<SiluFormula>;

struct SiluGradientFormula {
  static constexpr std::string_view kName = "silu_gradient";

  template <typename V>
  TALLY_FORMULA V operator()(V gradient, V input) const {
    const V x = Min(Max(input, V(-kSigmoidReach)), V(kSigmoidReach));
    const V sigmoid = SigmoidFormula()(x);
    return gradient * sigmoid * (V(1) + x * (V(1) - sigmoid));
  }
};

// Beyond this the normal density is 0 even in float64. Stopping here avoids infinity times zero.
inline constexpr double kNormalReach = 40;

template <typename V>
TALLY_FORMULA V NormalCdf(V x) {
  return V(0.5) * Erfc(x * V(-1 / std::numbers::sqrt2));
}

struct GeluFormula : ChainRule<struct GeluGradientFormula, Kept::kInput> {
  static constexpr std::string_view kName = "gelu";

  template <typename V>
  TALLY_FORMULA V operator()(V x) const {
    return Max(x, V(-kNormalReach)) * NormalCdf(x);
  }
};
using GeluOp = Elementwise<GeluFormula>;

struct GeluGradientFormula {
  static constexpr std::string_view kName = "gelu_gradient";

  template <typename V>
  TALLY_FORMULA V operator()(V gradient, V input) const {
    const V x = Min(Max(input, V(-kNormalReach)), V(kNormalReach));
    // Written as in NormalCdf and Erfc, so that the compiler computes one exponential for both.
    const V z = x * V(-1 / std::numbers::sqrt2);
    const V density = V(std::numbers::inv_sqrtpi / std::numbers::sqrt2) * Exp(-(z * z));
    return gradient * (NormalCdf(x) + x * density);
  }
  static void Save(Saver& saver);
  static void Gradient(Backprop& backprop);
};

// GeluTanh takes (1 + tanh(u)) / 2 for NormalCdf(x). That is the sigmoid of 2u, which is x times
// (kGeluLinear + kGeluCubic x^2).
inline constexpr double kGeluLinear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
inline constexpr double kGeluCubic = 0.044715 * kGeluLinear;

template <typename V>
TALLY_FORMULA V ApproximateNormalCdf(V x) {
  return SigmoidFormula()(x * (V(kGeluLinear) + V(kGeluCubic) * x * x));
}

struct GeluTanhFormula : ChainRule<struct GeluTanhGradientFormula, Kept::kInput> {
  static constexpr std::string_view kName = "gelu_tanh";

  template <typename V>
  TALLY_FORMULA V operator()(V x) const {
    return Max(x, V(-kNormalReach)) * ApproximateNormalCdf(x);
  }
  static void RecordedGradient(Backprop& backprop);
};
using GeluTanhOp = Elementwise<GeluTanhFormula>;

struct GeluTanhGradientFormula {
  static constexpr std::string_view kName = "gelu_tanh_gradient";

  template <typename V>
  TALLY_FORMULA V operator()(V gradient, V input) const {
    const V x = Min(Max(input, V(-kNormalReach)), V(kNormalReach));
    const V cdf = ApproximateNormalCdf(x);
    const V density = cdf * (V(1) - cdf) * (V(kGeluLinear) + V(3 * kGeluCubic) * x * x);
    return gradient * (cdf + x * density);
  }
};

// Its number is the threshold above which it is x itself.
struct SoftplusFormula {
  static constexpr std::string_view kName = "softplus";

  template <typename V>
  TALLY_FORMULA V operator()(V x) const {
    return Select(x > V(number), x, Max(x, V(0)) + Log1p(Exp(-Abs(x))));
  }
  static void Save(Saver& saver) { SaveKept(saver, Kept::kInput); }
  void Gradient(Backprop& backprop) const;
  void RecordedGradient(Backprop& backprop) const;

  double number;
};
using SoftplusOp = Elementwise<SoftplusFormula>;

struct SoftplusGradientFormula {
  static constexpr std::string_view kName = "softplus_gradient";

  template <typename V>
  TALLY_FORMULA V operator()(V gradient, V x) const {
    return Select(x > V(number), gradient, gradient * SigmoidFormula()(x));
  }

  double number;
};

struct EluFormula {
  static constexpr std::string_view kName = "elu";

  template <typename V>
  TALLY_FORMULA V operator()(V x) const {
    return Select(x > V(0), x, V(number) * Expm1(Min(x, V(0))));
  }
  static void Save(Saver& saver) { SaveKept(saver, Kept::kInput); }
  void Gradient(Backprop& backprop) const;
  void RecordedGradient(Backprop& backprop) const;

  double number;
};
using EluOp = Elementwise<EluFormula>;

struct EluGradientFormula {
  static constexpr std::string_view kName = "elu_gradient";

  template <typename V>
  TALLY_FORMULA V operator()(V gradient, V x) const {
    return Select(x > V(0), gradient, gradient * V(number) * Exp(x));
  }

  double number;
};

}  // namespace tally::internal
