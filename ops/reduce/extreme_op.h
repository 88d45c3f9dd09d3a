// Maxima and minima along axes. An `Order` says which of the two.
#pragma once

#include <cmath>
#include <concepts>
#include <limits>

#include "tally/backend/formula.h"
#include "tally/ops/reduce/reduce_op.h"

namespace tally::internal {

struct Greatest {
  static constexpr std::string_view kName = "max";
  static constexpr std::string_view kNoun = "maximum";
  struct Position {
    static constexpr std::string_view kName = "argmax";
  };

  template <typename T>
  static constexpr T kLast = std::floating_point<T> ? -std::numeric_limits<T>::infinity()
                                                    : std::numeric_limits<T>::lowest();

  template <typename T>
  TALLY_FORMULA static bool Precedes(T a, T b) {
    return a > b;
  }
};

struct Least {
  static constexpr std::string_view kName = "min";
  static constexpr std::string_view kNoun = "minimum";
  struct Position {
    static constexpr std::string_view kName = "argmin";
  };

  template <typename T>
  static constexpr T kLast =
      std::floating_point<T> ? std::numeric_limits<T>::infinity() : std::numeric_limits<T>::max();

  template <typename T>
  TALLY_FORMULA static bool Precedes(T a, T b) {
    return a < b;
  }
};

// The one of two values that comes first, or NaN if either is.
template <typename Order, typename T>
TALLY_FORMULA T Foremost(T a, T b) {
  const T first = Order::Precedes(b, a) ? b : a;
  if constexpr (std::floating_point<T>) return std::isnan(b) ? b : first;
  return first;
}

template <typename Order>
struct ExtremeOp final : Op<ExtremeOp<Order>> {
  static constexpr std::string_view kName = Order::kName;

  explicit ExtremeOp(AxisSet axes, AxisSet retained = {}) : sum(axes, retained) {}

  Specs Infer(InputSpecs inputs) const override;
  size_t CpuWorkspaceBytes(InputSpecs inputs) const override {
    return sum.CpuWorkspaceBytes(inputs);
  }
  size_t GpuWorkspaceBytes(InputSpecs inputs, const Target& target) const override {
    return sum.GpuWorkspaceBytes(inputs, target);
  }
  bool AcceptsLayout(int /*input*/, const TensorSpec& /*spec*/) const override { return true; }
  void Save(Saver& saver) const override;
  void Gradient(Backprop& backprop) const override;
  Attributes attributes() const override { return sum.attributes(); }
  void Run(const CpuCall& call) const;
  void Run(const CudaCall& call) const;

  SumOp sum;  // Over the same axes. It has this one's shape, and divides its work the same way.
};

template <typename Order>
struct ArgExtremeOp final : Op<ArgExtremeOp<Order>> {
  static constexpr std::string_view kName = Order::Position::kName;

  explicit ArgExtremeOp(int axis) : axis(axis) {}

  Specs Infer(InputSpecs inputs) const override;
  Attributes attributes() const override { return {{"axis", axis}}; }
  void Run(const CpuCall& call) const;
  void Run(const CudaCall& call) const;

  int axis;
};

}  // namespace tally::internal
