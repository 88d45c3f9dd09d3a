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
  void Save(Saver& saver) const override;
  void Gradient(Backprop& backprop) const override;
  Attributes attributes() const override { return {{"epsilon", epsilon}}; }
  void Run(const CpuCall& call) const;
  void Run(const CudaCall& call) const;

  double epsilon;
};

// Takes the result's gradient, x, the weight and the rows' statistics. Gives the gradients of x,
// the weight and the bias.
struct LayerNormGradientOp final : Op<LayerNormGradientOp> {
  static constexpr std::string_view kName = "layer_norm_gradient";

  // On the CPU, each task of this many rows has sums of its own for the weight and the bias.
  static int64_t RowsPerPart(int64_t rows, int64_t length);

  Specs Infer(InputSpecs inputs) const override;
  size_t CpuWorkspaceBytes(InputSpecs inputs) const override;
  size_t GpuWorkspaceBytes(InputSpecs inputs, const Target& target) const override;
  bool MayOverwrite(int input) const override { return input == 0; }
  void Run(const CpuCall& call) const;
  void Run(const CudaCall& call) const;
};

}  // namespace tally::internal
