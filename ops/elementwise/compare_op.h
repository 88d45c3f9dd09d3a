#pragma once

#include <cmath>
#include <concepts>
#include <optional>

#include "tally/backend/formula.h"
#include "tally/imperative/builtin/basic_ops.h"
#include "tally/imperative/operator.h"

namespace tally::internal {

// Which orders of two values make a comparison true. One kernel thus serves all six.
struct Relation {
  // Without short circuits, so that a loop around it becomes vector code.
  template <typename T>
  TALLY_FORMULA bool operator()(T a, T b) const {
    return ((less & (a < b)) | (equal & (a == b)) | (greater & (a > b))) ^ negated;
  }

  uint8_t less = 0;
  uint8_t equal = 0;
  uint8_t greater = 0;
  uint8_t negated = 0;
};

// A relation to a number, restated as one to a value of T.
template <typename T>
struct RelationTo {
  RelationTo(Relation wanted, double number) : relation(wanted), pivot(Convert<T>(number)) {
    if constexpr (std::integral<T>) {
      if (std::isnan(number)) relation = {.negated = wanted.negated};
      if (static_cast<double>(pivot) < number) relation.equal = wanted.less;
      if (static_cast<double>(pivot) > number) relation.equal = wanted.greater;
    }
  }

  TALLY_FORMULA bool operator()(T x) const { return relation(x, pivot); }

  Relation relation;
  T pivot;
};

// Takes two arrays of one shape, or one if it has a number.
struct CompareOp final : Op<CompareOp> {
  static constexpr std::string_view kName = "compare";

  explicit CompareOp(Relation relation, std::optional<double> number = std::nullopt)
      : relation(relation), number(number) {}

  Specs Infer(InputSpecs inputs) const override;
  bool AcceptsLayout(int /*input*/, const TensorSpec& /*spec*/) const override { return true; }
  std::optional<FormulaId> formula() const override;
  Attributes attributes() const override;
  void Run(const CpuCall& call) const;
  void Run(const CudaCall& call) const;

  Relation relation;
  std::optional<double> number;
};

// Takes the condition and the two choices, all of one shape.
struct WhereOp final : Op<WhereOp> {
  static constexpr std::string_view kName = "where";

  Specs Infer(InputSpecs inputs) const override;
  bool AcceptsLayout(int /*input*/, const TensorSpec& /*spec*/) const override { return true; }
  bool MayOverwrite(int input) const override { return input > 0; }
  std::optional<FormulaId> formula() const override { return FormulaId{kName}; }
  void Save(Saver& saver) const override;
  void Gradient(Backprop& backprop) const override;
  void RecordedGradient(Backprop& backprop) const override { Gradient(backprop); }
  void Run(const CpuCall& call) const;
  void Run(const CudaCall& call) const;
};

}  // namespace tally::internal
