#pragma once

#include "tally/imperative/operator.h"

namespace tally::internal {

// Along the last axis.
struct SoftmaxOp final : Op<SoftmaxOp> {
  static constexpr std::string_view kName = "softmax";

  Specs Infer(InputSpecs inputs) const override;
  bool MayOverwrite(int /*input*/) const override { return true; }
  void Save(Saver& saver) const override;
  void Gradient(Backprop& backprop) const override;
  void Run(const CpuCall& call) const;
  void Run(const CudaCall& call) const;
};

// Takes the gradient of a softmax's result, and that result.
struct SoftmaxGradientOp final : Op<SoftmaxGradientOp> {
  static constexpr std::string_view kName = "softmax_gradient";

  Specs Infer(InputSpecs inputs) const override;
  bool MayOverwrite(int /*input*/) const override { return true; }
  void Run(const CpuCall& call) const;
  void Run(const CudaCall& call) const;
};

// Along the last axis.
struct LogSoftmaxOp final : Op<LogSoftmaxOp> {
  static constexpr std::string_view kName = "log_softmax";

  Specs Infer(InputSpecs inputs) const override;
  bool MayOverwrite(int /*input*/) const override { return true; }
  void Save(Saver& saver) const override;
  void Gradient(Backprop& backprop) const override;
  void Run(const CpuCall& call) const;
  void Run(const CudaCall& call) const;
};

// Takes the gradient of a log-softmax's result, and that result.
struct LogSoftmaxGradientOp final : Op<LogSoftmaxGradientOp> {
  static constexpr std::string_view kName = "log_softmax_gradient";

  Specs Infer(InputSpecs inputs) const override;
  bool MayOverwrite(int /*input*/) const override { return true; }
  void Run(const CpuCall& call) const;
  void Run(const CudaCall& call) const;
};

}  // namespace tally::internal
