#pragma once

#include <optional>

#include "tally/imperative/operator.h"
#include "tally/ops/common/axis_walk.h"
#include "tally/ops/common/storage.h"

namespace tally::internal {

// What a part of a call knows of the whole one, so that its errors read the same.
struct IndexOrigin {
  // For a part whose input 1 is the indices, and which indexes an array of shape `indexed`.
  IndexOrigin Of(const CallPart& part, const Shape& indexed) const;
  [[noreturn]] void RejectIndex(const Shape& indexed, int axis, int64_t position,
                                int64_t index) const;
  Attributes attributes() const;

  int64_t first_position = 0;
  std::optional<Shape> shape = std::nullopt;  // Of the array that is indexed, if that is cut.
};

// Takes the values and the indices.
struct GatherOp final : Op<GatherOp> {
  static constexpr std::string_view kName = "gather";
  static constexpr OpTraits kTraits = {.checks_indices = true};

  explicit GatherOp(int axis, bool wraps = true, std::optional<int64_t> padding = std::nullopt)
      : axis(axis), wraps(wraps), padding(padding) {}

  int64_t LowestIndex(int64_t length) const { return wraps ? -length : 0; }

  OpTraits traits() const override { return {.checks_indices = !trusts_indices}; }
  Specs Infer(InputSpecs inputs) const override;
  bool HandlesTypes() const override { return true; }
  int64_t Cost(InputSpecs inputs, InputSpecs outputs) const override;
  Splits SplitsOf(InputSpecs inputs, InputSpecs outputs) const override;
  std::shared_ptr<const Operator> ForPart(const CallPart& part) const override;
  void Save(Saver& saver) const override;
  void Gradient(Backprop& backprop) const override;
  void RecordedGradient(Backprop& backprop) const override { Gradient(backprop); }
  Attributes attributes() const override;
  void RejectIndex(const KernelArgs& args, int64_t position, int64_t index) const override;
  void Run(const CpuCall& call) const;
  void Run(const CudaCall& call) const;

  int axis;
  bool wraps;  // Whether negative indices count from the end, or are out of range.
  std::optional<int64_t> padding;  // The index of a slice that gets no gradient.
  IndexOrigin origin;
  bool trusts_indices = false;  // Tally has made them itself, so a GPU need not check them.
};

// Takes slices and their indices, and adds the slices to zeros of `shape`, in the order given.
struct GatherGradientOp final : Op<GatherGradientOp, ConvertingOp> {
  static constexpr std::string_view kName = "gather_gradient";
  static constexpr OpTraits kTraits = {.checks_indices = true};
  static constexpr int kSum = 2;

  GatherGradientOp(const Shape& shape, int axis, std::optional<int64_t> padding = std::nullopt)
      : shape(shape), axis(axis), padding(padding) {}

  Specs Infer(InputSpecs inputs) const override;
  bool MayOverwrite(int input) const override { return input == kSum; }
  bool CanAccumulate() const override { return true; }
  bool Converts(InputSpecs inputs, InputSpecs outputs) const override {
    return HasBFloat16At(inputs, {0}) && HasBFloat16At(outputs, {});
  }
  Splits SplitsOf(InputSpecs inputs, InputSpecs outputs) const override;
  std::shared_ptr<const Operator> ForPart(const CallPart& part) const override;
  void Save(Saver& saver) const override;
  void Gradient(Backprop& backprop) const override;
  void RecordedGradient(Backprop& backprop) const override { Gradient(backprop); }
  Attributes attributes() const override;
  void RejectIndex(const KernelArgs& args, int64_t position, int64_t index) const override;
  void Run(const CpuCall& call) const;
  void Run(const CudaCall& call) const;

  Shape shape;
  int axis;
  std::optional<int64_t> padding;  // An index whose slices are left out.
  IndexOrigin origin;
};

// Takes the rows and their indices. Its target may have any layout.
struct SetRowsOp final : Op<SetRowsOp> {
  static constexpr std::string_view kName = "set_rows";
  static constexpr OpTraits kTraits = {.updates_state = true, .checks_indices = true};

  explicit SetRowsOp(const TensorSpec& target) : target(target) {}

  Specs Infer(InputSpecs inputs) const override;
  bool HandlesTypes() const override { return true; }
  int64_t Cost(InputSpecs inputs, InputSpecs /*outputs*/) const override {
    return Operator::Cost(inputs, inputs.first(1));
  }
  Attributes attributes() const override { return AttributesOf(target); }
  void RejectIndex(const KernelArgs& args, int64_t position, int64_t index) const override;
  void Run(const CpuCall& call) const;
  void Run(const CudaCall& call) const;

  TensorSpec target;
};

// The elements of one row of `x`, in row-major order.
AxisWalk WalkOfRow(const TensorSpec& x);

struct OneHotOp final : Op<OneHotOp> {
  static constexpr std::string_view kName = "one_hot";
  static constexpr OpTraits kTraits = {.checks_indices = true};

  OneHotOp(int64_t classes, DType dtype) : classes(classes), dtype(dtype) {}

  Specs Infer(InputSpecs inputs) const override;
  Splits SplitsOf(InputSpecs inputs, InputSpecs outputs) const override;
  std::shared_ptr<const Operator> ForPart(const CallPart& part) const override;
  Attributes attributes() const override {
    return Joined({{"classes", classes}, {"dtype", dtype}}, origin.attributes());
  }
  void RejectIndex(const KernelArgs& args, int64_t position, int64_t index) const override;
  void Run(const CpuCall& call) const;
  void Run(const CudaCall& call) const;

  int64_t classes;
  DType dtype;
  IndexOrigin origin;
};

}  // namespace tally::internal
