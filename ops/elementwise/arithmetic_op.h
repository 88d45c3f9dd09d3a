#pragma once

#include <string_view>

#include "tally/backend/formula.h"
#include "tally/imperative/builtin/basic_ops.h"

namespace tally::internal {

struct NegateFormula {
  static constexpr std::string_view kName = "negate";
  static constexpr Types kTypes = Types::kNumeric;

  template <typename V>
  TALLY_FORMULA V operator()(V x) const {
    return -x;
  }
  static void Gradient(Backprop& backprop);
};
using NegateOp = Elementwise<NegateFormula>;

struct SubtractFormula {
  static constexpr std::string_view kName = "subtract";
  static constexpr Types kTypes = Types::kNumeric;

  template <typename V>
  TALLY_FORMULA V operator()(V a, V b) const {
    return a - b;
  }
  static void Gradient(Backprop& backprop);
};
using SubtractOp = Elementwise<SubtractFormula>;

struct MultiplyFormula {
  static constexpr std::string_view kName = "multiply";
  static constexpr Types kTypes = Types::kNumeric;

  template <typename V>
  TALLY_FORMULA V operator()(V a, V b) const {
    return a * b;
  }
  static void Save(Saver& saver);
  static void Gradient(Backprop& backprop);
};
using MultiplyOp = Elementwise<MultiplyFormula>;

struct DivideFormula {
  static constexpr std::string_view kName = "divide";

  template <typename V>
  TALLY_FORMULA V operator()(V a, V b) const {
    return a / b;
  }
  static void Save(Saver& saver);
  static void Gradient(Backprop& backprop);
  static void RecordedGradient(Backprop& backprop);
};
using DivideOp = Elementwise<DivideFormula>;

struct DivisorGradientFormula {
  static constexpr std::string_view kName = "divisor_gradient";

  template <typename V>
  TALLY_FORMULA V operator()(V gradient, V a, V b) const {
    return -gradient * (a / b / b);  // b * b could overflow.
  }
};
using DivisorGradientOp = Elementwise<DivisorGradientFormula>;

struct AddScalarFormula {
  static constexpr std::string_view kName = "add_scalar";
  static constexpr Types kTypes = Types::kNumeric;

  template <typename V>
  TALLY_FORMULA V operator()(V x) const {
    return x + V(number);
  }
  void Check(DType dtype) const { RequireRepresentable(number, dtype); }
  static void Gradient(Backprop& backprop);

  double number;
};
using AddScalarOp = Elementwise<AddScalarFormula>;

struct SubtractScalarFormula {
  static constexpr std::string_view kName = "subtract_scalar";
  static constexpr Types kTypes = Types::kNumeric;

  template <typename V>
  TALLY_FORMULA V operator()(V x) const {
    return x - V(number);
  }
  void Check(DType dtype) const { RequireRepresentable(number, dtype); }
  static void Gradient(Backprop& backprop);

  double number;
};
using SubtractScalarOp = Elementwise<SubtractScalarFormula>;

struct MultiplyScalarFormula {
  static constexpr std::string_view kName = "multiply_scalar";
  static constexpr Types kTypes = Types::kNumeric;

  template <typename V>
  TALLY_FORMULA V operator()(V x) const {
    return x * V(number);
  }
  void Check(DType dtype) const { RequireRepresentable(number, dtype); }
  void Gradient(Backprop& backprop) const;

  double number;
};
using MultiplyScalarOp = Elementwise<MultiplyScalarFormula>;

struct DivideScalarFormula {
  static constexpr std::string_view kName = "divide_scalar";

  template <typename V>
  TALLY_FORMULA V operator()(V x) const {
    return x / V(number);
  }
  void Gradient(Backprop& backprop) const;

  double number;
};
using DivideScalarOp = Elementwise<DivideScalarFormula>;

struct ScalarSubtractFormula {
  static constexpr std::string_view kName = "scalar_subtract";
  static constexpr Types kTypes = Types::kNumeric;

  template <typename V>
  TALLY_FORMULA V operator()(V x) const {
    return V(number) - x;
  }
  void Check(DType dtype) const { RequireRepresentable(number, dtype); }
  static void Gradient(Backprop& backprop);

  double number;
};
using ScalarSubtractOp = Elementwise<ScalarSubtractFormula>;

struct ScalarDivideFormula {
  static constexpr std::string_view kName = "scalar_divide";

  template <typename V>
  TALLY_FORMULA V operator()(V x) const {
    return V(number) / x;
  }
  static void Save(Saver& saver);
  void Gradient(Backprop& backprop) const;
  void RecordedGradient(Backprop& backprop) const;

  double number;
};
using ScalarDivideOp = Elementwise<ScalarDivideFormula>;

struct ScalarDivideGradientFormula {
  static constexpr std::string_view kName = "scalar_divide_gradient";

  template <typename V>
  TALLY_FORMULA V operator()(V gradient, V x) const {
    return DivisorGradientFormula()(gradient, V(number), x);
  }

  double number;
};
using ScalarDivideGradientOp = Elementwise<ScalarDivideGradientFormula>;

}  // namespace tally::internal
