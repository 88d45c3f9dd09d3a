#pragma once

#include "tally/imperative/operator.h"

namespace tally::internal {

// Maps each row, along the last axis, to one of the same length.
struct RowOp : Operator {
  Specs Infer(InputSpecs inputs) const final;
  bool MayOverwrite(int /*input*/) const final { return true; }
  Splits SplitsOf(InputSpecs inputs, InputSpecs outputs) const final;
};

struct SoftmaxOp final : Op<SoftmaxOp, RowOp> {
  static constexpr std::string_view kName = "softmax";

  void Save(Saver& saver) const override;
  void Gradient(Backprop& backprop) const override;
  void RecordedGradient(Backprop& backprop) const override;
  void Run(const CpuCall& call) const;
  void Run(const CudaCall& call) const;
};

// Takes the gradient of a softmax's result, and that result.
struct SoftmaxGradientOp final : Op<SoftmaxGradientOp, RowOp> {
  static constexpr std::string_view kName = "softmax_gradient";

  void Run(const CpuCall& call) const;
  void Run(const CudaCall& call) const;
};

struct LogSoftmaxOp final : Op<LogSoftmaxOp, RowOp> {
  static constexpr std::string_view kName = "log_softmax";

  void Save(Saver& saver) const override;
  void Gradient(Backprop& backprop) const override;
  void RecordedGradient(Backprop& backprop) const override;
  void Run(const CpuCall& call) const;
  void Run(const CudaCall& call) const;
};

// Takes the gradient of a log-softmax's result, and that result.
struct LogSoftmaxGradientOp final : Op<LogSoftmaxGradientOp, RowOp> {
  static constexpr std::string_view kName = "log_softmax_gradient";

  void Run(const CpuCall& call) const;
  void Run(const CudaCall& call) const;
};

}  // namespace tally::internal
