#pragma once

#include <span>
#include <string_view>
#include <type_traits>

#include "tally/imperative/operator.h"

namespace tally::internal {

enum class Types { kFloating, kNumeric };

// One result that is like the first dense one of `operands`, or else a compact form of the first.
Specs LikeFirstDense(InputSpecs operands);

// Operands have one shape and one type. The result is LikeFirstDense.
Specs InferElementwise(InputSpecs inputs, Types types);

template <typename Formula>
inline constexpr int kInputsOf = std::is_invocable_v<Formula, float>          ? 1
                                 : std::is_invocable_v<Formula, float, float> ? 2
                                                                              : 3;

template <typename Formula>
inline constexpr Types kTypesOf = Types::kFloating;
template <typename Formula>
  requires requires { Formula::kTypes; }
inline constexpr Types kTypesOf<Formula> = Formula::kTypes;

// Whether a formula has a kernel for elements of type T. Infer refuses the others.
template <typename Formula, typename T>
constexpr bool TakesType() {
  static_assert(std::floating_point<T> || std::integral<T>, "this type needs elementwise kernels");
  return std::floating_point<T> || (kTypesOf<Formula> == Types::kNumeric && !std::same_as<T, bool>);
}

// The operator that applies `Formula` to each element. A formula is a plain struct, the same for
// every backend, with a kName and a call operator that takes one to three values of a template type
// (see backend/formula.h). It may also have:
//
//   kTypes            if it takes more than the floating types
//   Save, Gradient    to be differentiable; see also ChainRule
//   RecordedGradient  if Gradient applies a formula that has no gradient
//   number            its one field, a double
//   Check             of that number against the operands' type
template <typename Formula>
class Elementwise final : public Op<Elementwise<Formula>> {
 public:
  static constexpr std::string_view kName = Formula::kName;

  explicit Elementwise(Formula formula = {}) : formula_(formula) {}

  Specs Infer(InputSpecs inputs) const override {
    Specs results = InferElementwise(inputs, kTypesOf<Formula>);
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
  Attributes attributes() const override {
    if constexpr (!std::is_empty_v<Formula>) return {{"number", formula_.number}};
    return {};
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
  void RecordedGradient(Backprop& backprop) const override {
    if constexpr (requires { formula_.RecordedGradient(backprop); }) {
      formula_.RecordedGradient(backprop);
    } else {
      Gradient(backprop);
    }
  }

  void Run(const CpuCall& call) const;
  void Run(const CudaCall& call) const;

 private:
  Formula formula_;
};

// What the gradient of a formula of one value reads. The last is the output too, but the policy may
// have the input kept as well.
enum class Kept { kInput, kOutput, kSquashedOutput };

void SaveKept(Saver& saver, Kept kept);
void ChainFromKept(Backprop& backprop, const Operator& op, Kept kept);

// Gives a formula its Save and Gradient, where the gradient is the formula `Backward` of the
// output's gradient and the array that is kept.
template <typename Backward, Kept kKept>
struct ChainRule {
  static void Save(Saver& saver) { SaveKept(saver, kKept); }
  static void Gradient(Backprop& backprop) {
    ChainFromKept(backprop, Elementwise<Backward>(), kKept);
  }
};

}  // namespace tally::internal
