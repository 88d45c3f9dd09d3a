#pragma once

#include <span>
#include <string_view>

#include "tally/imperative/operator.h"

namespace tally::internal {

enum class Types { kFloating, kNumeric };

// One result that is like the first dense one of `operands`, or else a compact form of the first.
Specs LikeFirstDense(InputSpecs operands);

// Operands have one shape and one type. The result is LikeFirstDense.
Specs InferElementwise(InputSpecs inputs, Types types);

// The operator that applies `Formula` to each element. A formula is a plain struct, the same for
// every backend, with kName, kInputs, kTypes and a call operator that is a template on the value
// type (see backend/formula.h). It may have a Check of its constants against the operands' type;
// and, to be differentiable, Save and Gradient. It may have one field, `number`.
template <typename Formula>
class Elementwise final : public Op<Elementwise<Formula>> {
 public:
  static constexpr std::string_view kName = Formula::kName;

  explicit Elementwise(Formula formula = {}) : formula_(formula) {}

  Specs Infer(InputSpecs inputs) const override {
    Specs results = InferElementwise(inputs, Formula::kTypes);
    if constexpr (requires { formula_.Check(DType()); }) formula_.Check(inputs.front().dtype);
    return results;
  }
  bool AcceptsLayout(int /*input*/, const TensorSpec& /*spec*/) const override { return true; }
  bool MayOverwrite(int /*input*/) const override { return true; }

  std::optional<FormulaId> formula() const override {
    if constexpr (std::is_empty_v<Formula>) {
      return FormulaId{kName};
    } else {
      return FormulaId{kName, formula_.number};
    }
  }
  std::string Settings() const override {
    return std::is_empty_v<Formula> ? "" : Exactly(formula()->number);
  }

  void Save(Saver& saver) const override {
    if constexpr (requires { formula_.Save(saver); }) formula_.Save(saver);
  }
  void Gradient(Backprop& backprop) const override {
    if constexpr (requires { formula_.Gradient(backprop); }) {
      formula_.Gradient(backprop);
    } else {
      GradientRule::Gradient(backprop);
    }
  }

  void Run(const CpuCall& call) const;
  void Run(const CudaCall& call) const;

 private:
  Formula formula_;
};

}  // namespace tally::internal
