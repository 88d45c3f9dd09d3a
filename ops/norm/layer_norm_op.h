#pragma once

#include <cstdint>

#include "tally/imperative/operator.h"

namespace tally::internal {

// Takes x, the weight and the bias. Each row is normalized by itself. The second output is
// [rows, 2]: each row's mean, and the reciprocal of its deviation.
struct LayerNormOp final : Op<LayerNormOp> {
  static constexpr std::string_view kName = "layer_norm";

  explicit LayerNormOp(double epsilon) : epsilon(epsilon) {}

  Specs Infer(InputSpecs inputs) const override;
  bool MayOverwrite(int input) const override { return input == 0; }
  Splits SplitsOf(InputSpecs inputs, InputSpecs outputs) const override;
  void Save(Saver& saver) const override;
  void Gradient(Backprop& backprop) const override;
  void RecordedGradient(Backprop& backprop) const override;
  Attributes attributes() const override { return {{"epsilon", epsilon}}; }
  void Run(const CpuCall& call) const;
  void Run(const CudaCall& call) const;

  double epsilon;
};

// Takes the result's gradient, x, the rows' statistics and the weight. Gives the gradient of x.
struct LayerNormGradientOp final : Op<LayerNormGradientOp> {
  static constexpr std::string_view kName = "layer_norm_gradient";

  Specs Infer(InputSpecs inputs) const override;
  bool MayOverwrite(int input) const override { return input == 0; }
  Splits SplitsOf(InputSpecs inputs, InputSpecs outputs) const override;
  void Run(const CpuCall& call) const;
  void Run(const CudaCall& call) const;
};

// Takes the result's gradient, x and the rows' statistics.
struct LayerNormWeightGradientOp final : Op<LayerNormWeightGradientOp> {
  static constexpr std::string_view kName = "layer_norm_weight_gradient";
  static constexpr int kSum = 3;

  explicit LayerNormWeightGradientOp(const Shape& shape) : shape(shape) {}

  Specs Infer(InputSpecs inputs) const override;
  size_t GpuWorkspaceBytes(InputSpecs inputs, const Target& target) const override;
  bool MayOverwrite(int input) const override { return input == kSum; }
  bool CanAccumulate() const override { return true; }
  Splits SplitsOf(InputSpecs inputs, InputSpecs outputs) const override;
  Attributes attributes() const override { return {{"shape", ListOf(shape)}}; }
  void Run(const CpuCall& call) const;
  void Run(const CudaCall& call) const;

  Shape shape;
};

}  // namespace tally::internal
