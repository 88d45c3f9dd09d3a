// The three operators that Invoke and Backward need themselves.
#pragma once

#include "tally/backend/formula.h"
#include "tally/base/name.h"
#include "tally/imperative/builtin/elementwise.h"
#include "tally/imperative/operator.h"

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>

namespace tally {
class NDArray;
}  // namespace tally

namespace tally::internal {

struct DeviceState;

// It reads no input, but fails if an input has failed. Its target may have any layout.
struct FillOp final : Op<FillOp> {
  static constexpr std::string_view kName = "fill";

  FillOp(const TensorSpec& spec, double value) : spec(spec), value(value) {}

  Specs Infer(InputSpecs inputs) const override;
  bool AcceptsLayout(int /*input*/, const TensorSpec& /*spec*/) const override { return true; }
  bool HandlesTypes() const override { return true; }
  std::optional<FormulaId> formula() const override { return FormulaId{kName, value}; }
  std::shared_ptr<const Operator> ForPart(const CallPart& part) const override;
  Attributes attributes() const override { return Joined({{"value", value}}, AttributesOf(spec)); }
  void Run(const CpuCall& call) const;
  void Run(const CudaCall& call) const;

  TensorSpec spec;
  double value;
};

// One element of a CopyOp.
template <typename To, typename From>
TALLY_FORMULA To Convert(From value) {
  if constexpr (std::integral<To> && !std::same_as<To, bool>) {
    using Limits = std::numeric_limits<To>;
    if constexpr (std::floating_point<From>) {
      // The largest To may round up to the first From that is too large, but never down.
      if (value >= static_cast<From>(Limits::max())) return Limits::max();
      if (value <= static_cast<From>(Limits::min())) return Limits::min();
      if (std::isnan(value)) return 0;
    } else {
      return static_cast<To>(std::clamp<int64_t>(value, Limits::min(), Limits::max()));
    }
  }
  return static_cast<To>(value);
}

template <typename To>
TALLY_FORMULA To Convert(BFloat16 value) {
  if constexpr (std::same_as<To, BFloat16>) {
    return value;
  } else {
    return Convert<To>(static_cast<float>(value));
  }
}

// Between any layouts and types. A number that an integer type cannot hold saturates, NaN becomes
// 0, and fractions are cut off.
struct CopyOp final : Op<CopyOp> {
  static constexpr std::string_view kName = "copy";
  enum class Order { kAsInput, kRowMajor };

  explicit CopyOp(DType dtype, Order order = Order::kAsInput) : dtype(dtype), order(order) {}

  Specs Infer(InputSpecs inputs) const override;
  bool AcceptsLayout(int /*input*/, const TensorSpec& /*spec*/) const override { return true; }
  bool HandlesTypes() const override { return true; }
  std::optional<FormulaId> formula() const override { return FormulaId{kName}; }
  void Gradient(Backprop& backprop) const override;
  void RecordedGradient(Backprop& backprop) const override { Gradient(backprop); }
  Attributes attributes() const override {
    return {{"dtype", dtype}, {"row_major", order == Order::kRowMajor}};
  }
  void Run(const CpuCall& call) const;
  void Run(const CudaCall& call) const;

  DType dtype;
  Order order;
};

// For the kernel of an operator that can accumulate. Returns whether the call has a sum as input
// `sum`, and if so leaves that in the output.
template <typename Call>
bool StartFromSum(const Call& call, size_t sum) {
  if (call.inputs.size() <= sum) return false;
  const TensorView& output = call.outputs[0];
  if (call.inputs[sum].data != output.data) {
    RunOn(CopyOp(output.dtype), call, {call.inputs[sum]}, output);
  }
  return true;
}

struct AddFormula {
  static constexpr std::string_view kName = "add";
  static constexpr Types kTypes = Types::kNumeric;

  template <typename V>
  TALLY_FORMULA V operator()(V a, V b) const {
    return a + b;
  }
  static void Gradient(Backprop& backprop);
};
using AddOp = Elementwise<AddFormula>;

// A new data array. `spec` is dense.
NDArray Filled(DeviceState& device, const TensorSpec& spec, double value, const Name& name);

// Throws unless `dtype` is floating, or holds `value` exactly.
void RequireRepresentable(double value, DType dtype);

}  // namespace tally::internal
