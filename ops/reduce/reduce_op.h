#pragma once

#include <bitset>

#include "tally/imperative/operator.h"
#include "tally/ops/common/axis_walk.h"

namespace tally {
class NDArray;
}  // namespace tally

namespace tally::internal {

using AxisSet = std::bitset<Shape::kMaxRank>;

// Where a sum finds its terms: each is at the offset of its result plus its own.
struct SumWalks {
  SumWalks(const TensorSpec& input, AxisSet axes);

  // For a float64 or an int64 from each part of each result.
  size_t BytesOfParts(int64_t parts) const {
    return parts > 1 ? parts * results.size() * sizeof(double) : 0;
  }

  AxisWalk results;
  AxisWalk terms;
};

// Floating values are added as float64, whatever their type.
struct SumOp final : Op<SumOp> {
  static constexpr std::string_view kName = "sum";

  explicit SumOp(AxisSet axes, AxisSet retained = {}) : axes(axes), retained(retained) {}

  Specs Infer(InputSpecs inputs) const override;
  size_t CpuWorkspaceBytes(InputSpecs inputs) const override;
  size_t GpuWorkspaceBytes(InputSpecs inputs, const Target& target) const override;
  bool AcceptsLayout(int /*input*/, const TensorSpec& /*spec*/) const override { return true; }
  void Gradient(Backprop& backprop) const override;
  Attributes attributes() const override;
  void Run(const CpuCall& call) const;
  void Run(const CudaCall& call) const;

  double TermsIn(const Shape& input) const;  // Of each result.

  AxisSet axes;
  AxisSet retained;  // Those of `axes` that stay in the result, with a size of one.
};

struct MeanOp final : Op<MeanOp> {
  static constexpr std::string_view kName = "mean";

  explicit MeanOp(AxisSet axes, AxisSet retained = {}) : sum(axes, retained) {}

  Specs Infer(InputSpecs inputs) const override;
  size_t CpuWorkspaceBytes(InputSpecs inputs) const override {
    return sum.CpuWorkspaceBytes(inputs);
  }
  size_t GpuWorkspaceBytes(InputSpecs inputs, const Target& target) const override {
    return sum.GpuWorkspaceBytes(inputs, target);
  }
  bool AcceptsLayout(int /*input*/, const TensorSpec& /*spec*/) const override { return true; }
  void Gradient(Backprop& backprop) const override;
  Attributes attributes() const override { return sum.attributes(); }
  void Run(const CpuCall& call) const;
  void Run(const CudaCall& call) const;

  SumOp sum;
};

// Gives `input` the sum of `gradient` over the axes that broadcasting added or stretched.
void SetSummed(Backprop& backprop, int input, NDArray gradient);

}  // namespace tally::internal
