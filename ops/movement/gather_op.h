#pragma once

#include "tally/imperative/operator.h"
#include "tally/ops/common/axis_walk.h"

namespace tally::internal {

// Takes the values and the indices.
struct GatherOp final : Op<GatherOp> {
  static constexpr std::string_view kName = "gather";

  explicit GatherOp(int axis, bool wraps = true) : axis(axis), wraps(wraps) {}

  int64_t LowestIndex(int64_t length) const { return wraps ? -length : 0; }

  Specs Infer(InputSpecs inputs) const override;
  int64_t Cost(InputSpecs inputs, InputSpecs outputs) const override;
  void Save(Saver& saver) const override;
  void Gradient(Backprop& backprop) const override;
  std::string Settings() const override { return Message("axis ", axis, wraps ? "" : ", no wrap"); }
  void RejectIndex(const KernelArgs& args, int64_t position, int64_t index) const override;
  void Run(const CpuCall& call) const;
  void Run(const CudaCall& call) const;

  int axis;
  bool wraps;  // Whether negative indices count from the end, or are out of range.
};

// Takes slices and their indices, and adds the slices to zeros of `shape`, in the order given.
struct GatherGradientOp final : Op<GatherGradientOp> {
  static constexpr std::string_view kName = "gather_gradient";

  GatherGradientOp(const Shape& shape, int axis) : shape(shape), axis(axis) {}

  Specs Infer(InputSpecs inputs) const override;
  std::string Settings() const override { return Message("axis ", axis); }
  void RejectIndex(const KernelArgs& args, int64_t position, int64_t index) const override;
  void Run(const CpuCall& call) const;
  void Run(const CudaCall& call) const;

  Shape shape;
  int axis;
};

// Takes the rows and their indices. Its target, of any layout, is guarded.
struct SetRowsOp final : Op<SetRowsOp> {
  static constexpr std::string_view kName = "set_rows";

  explicit SetRowsOp(const TensorSpec& target) : target(target) {}

  Specs Infer(InputSpecs inputs) const override;
  int64_t Cost(InputSpecs inputs, InputSpecs /*outputs*/) const override {
    return Operator::Cost(inputs, inputs.first(1));
  }
  std::string Settings() const override { return Message(target.shape); }
  void RejectIndex(const KernelArgs& args, int64_t position, int64_t index) const override;
  void Run(const CpuCall& call) const;
  void Run(const CudaCall& call) const;

  TensorSpec target;
};

// The elements of one row of `x`, in row-major order.
AxisWalk WalkOfRow(const TensorSpec& x);

struct OneHotOp final : Op<OneHotOp> {
  static constexpr std::string_view kName = "one_hot";

  OneHotOp(int64_t classes, DType dtype) : classes(classes), dtype(dtype) {}

  Specs Infer(InputSpecs inputs) const override;
  std::string Settings() const override { return Message(classes, " classes of ", dtype); }
  void RejectIndex(const KernelArgs& args, int64_t position, int64_t index) const override;
  void Run(const CpuCall& call) const;
  void Run(const CudaCall& call) const;

  int64_t classes;
  DType dtype;
};

}  // namespace tally::internal
