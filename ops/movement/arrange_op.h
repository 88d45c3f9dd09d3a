// Two copies between layouts that no view of the result, or of the input, could describe.
#pragma once

#include <cstdint>
#include <vector>

#include "tally/imperative/builtin/basic_ops.h"
#include "tally/ops/reduce/reduce_op.h"

namespace tally::internal {

// Fills an array of `shape` with `value`, and copies its input to a slice of that.
struct PadOp final : Op<PadOp> {
  static constexpr std::string_view kName = "pad";

  PadOp(const Shape& shape, double value)
      : shape(shape), value(value), begins(shape.rank(), 0), steps(shape.rank(), 1) {}

  Specs Infer(InputSpecs inputs) const override;
  bool HandlesTypes() const override { return true; }
  bool AcceptsLayout(int /*input*/, const TensorSpec& /*spec*/) const override { return true; }
  Splits SplitsOf(InputSpecs inputs, InputSpecs outputs) const override;
  std::shared_ptr<const Operator> ForPart(const CallPart& part) const override;
  void Gradient(Backprop& backprop) const override;
  void RecordedGradient(Backprop& backprop) const override { Gradient(backprop); }
  Attributes attributes() const override {
    return {{"shape", ListOf(shape)}, {"value", value}, {"begins", begins}, {"steps", steps}};
  }
  void Run(const CpuCall& call) const;
  void Run(const CudaCall& call) const;

  template <typename Call>
  void FillAndCopy(const Call& call) const {
    const TensorView& result = call.outputs[0];
    RunOn(FillOp(result, value), call, {}, result);
    if (call.inputs[0].size() == 0) return;
    RunOn(CopyOp(result.dtype), call, {call.inputs[0]}, Destination(call));
  }
  TensorView Destination(const KernelArgs& args) const;

  Shape shape;
  double value;
  std::vector<int64_t> begins;  // Of the slice, along each axis.
  std::vector<int64_t> steps;
};

struct FlipOp final : Op<FlipOp> {
  static constexpr std::string_view kName = "flip";

  explicit FlipOp(AxisSet axes) : axes(axes) {}

  Specs Infer(InputSpecs inputs) const override { return {inputs[0].Compacted()}; }
  bool HandlesTypes() const override { return true; }
  bool AcceptsLayout(int /*input*/, const TensorSpec& /*spec*/) const override { return true; }
  Splits SplitsOf(InputSpecs inputs, InputSpecs outputs) const override;
  void Gradient(Backprop& backprop) const override;
  void RecordedGradient(Backprop& backprop) const override { Gradient(backprop); }
  Attributes attributes() const override { return {{"axes", ListOf(axes)}}; }
  void Run(const CpuCall& call) const;
  void Run(const CudaCall& call) const;

  // `x` with negative strides, which no array may have, but which CopyOp's kernels can read.
  TensorView Backwards(TensorView x) const;

  AxisSet axes;
};

}  // namespace tally::internal
