#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "tally/imperative/operator.h"
#include "tally/ops/common/axis_walk.h"

namespace tally::internal {

// What an operator and its gradients have in common. The inputs of each begin with the factors,
// which are the queries, keys and values or one array that packs them. Then come those that there
// are of the padding, the mask, the bias and dropout's random key.
struct AttentionSettings {
  int factors() const { return packed ? 1 : 3; }
  int mask() const { return factors() + (padded ? 1 : 0); }
  int bias() const { return mask() + (masked ? 1 : 0); }
  int key() const { return bias() + (biased ? 1 : 0); }
  int operands() const { return key() + (dropout > 0 ? 1 : 0); }

  Shape Samples(const TensorSpec& factor) const;  // Its leading axes.
  int64_t KeyCount(InputSpecs inputs) const { return inputs[factors() - 1].shape[-2]; }
  AttentionSettings Of(const CallPart& part) const;
  Attributes attributes() const;

  int64_t heads;
  int64_t key_heads = heads;
  bool head_axis, causal, align_end, packed, padded, masked, biased;
  std::optional<double> scale;
  double dropout;
  int64_t first_sample = 0;  // Of a part of a call, in the whole one. It matters only to dropout.
};

// The checks that need no array.
void RequireAttentionOptions(const AttentionSettings& settings);

// All the checks of a call. Returns the width of one head's values.
int64_t RequireAttentionInputs(const AttentionSettings& settings, InputSpecs inputs);

// Throws unless `factor`, which the error calls `what`, has enough axes.
void RequireFactorRank(const TensorSpec& factor, std::string_view what, bool head_axis);

// The leading axes of a factor or a result.
AxisWalk WalkOfSamples(const TensorSpec& spec, bool head_axis);

// [samples..., heads, queries, keys].
Shape PairShape(const Shape& samples, int64_t heads, int64_t queries, int64_t keys);

struct AttentionBase : Operator {
  // After the operands, a gradient takes the result's gradient and AttentionOp's outputs.
  enum LaterInput { kOfResult, kSavedResult, kSavedLogTotals, kSum };

  explicit AttentionBase(const AttentionSettings& settings) : settings(settings) {}

  bool AcceptsLayout(int input, const TensorSpec& spec) const override;
  InputKind KindOf(int input, const TensorSpec& /*spec*/) const override {
    return input < settings.factors() ? InputKind::kFactor : InputKind::kExact;
  }
  Attributes attributes() const override { return settings.attributes(); }

  // Whether the kernels can multiply these in bfloat16, and give outputs of that type.
  bool MultipliesBFloat16(InputSpecs inputs, InputSpecs outputs, const Target& target) const;

  AttentionSettings settings;
};

// It keeps no weights. Its gradients compute them again from the logarithms of their totals,
// [batch, heads, queries] with a LogTotal for each, and from the random key.
struct AttentionOp final : Op<AttentionOp, AttentionBase> {
  static constexpr std::string_view kName = "attention";
  enum Output { kResult, kLogTotals };

  explicit AttentionOp(const AttentionSettings& common) : Op(common) {}

  Specs Infer(InputSpecs inputs) const override;
  bool KeepsFloat32(int output) const override { return output == kLogTotals; }
  bool TakesBFloat16(InputSpecs inputs, InputSpecs outputs, const Target& target) const override {
    return MultipliesBFloat16(inputs, outputs.first(kLogTotals), target);
  }
  size_t GpuWorkspaceBytes(InputSpecs inputs, const Target& target) const override;
  int64_t Cost(InputSpecs inputs, InputSpecs outputs) const override;
  Splits SplitsOf(InputSpecs inputs, InputSpecs outputs) const override;
  std::shared_ptr<const Operator> ForPart(const CallPart& part) const override;
  void Save(Saver& saver) const override;
  void Gradient(Backprop& backprop) const override;
  void Run(const CpuCall& call) const;
  void Run(const CudaCall& call) const;
};

// Gives a gradient for each factor.
struct AttentionGradientOp final : Op<AttentionGradientOp, AttentionBase> {
  static constexpr std::string_view kName = "attention_gradient";

  explicit AttentionGradientOp(const AttentionSettings& common) : Op(common) {}

  Specs Infer(InputSpecs inputs) const override;
  bool TakesBFloat16(InputSpecs inputs, InputSpecs outputs, const Target& target) const override;
  size_t CpuWorkspaceBytes(InputSpecs inputs) const override;
  size_t GpuWorkspaceBytes(InputSpecs inputs, const Target& target) const override;
  int64_t Cost(InputSpecs inputs, InputSpecs outputs) const override;
  Splits SplitsOf(InputSpecs inputs, InputSpecs outputs) const override;
  std::shared_ptr<const Operator> ForPart(const CallPart& part) const override;
  void Run(const CpuCall& call) const;
  void Run(const CudaCall& call) const;
};

// A pass of its own, because samples and heads may share the bias. So its work is divided by the
// parts of the bias, and nothing is expanded.
struct AttentionBiasGradientOp final : Op<AttentionBiasGradientOp, AttentionBase> {
  static constexpr std::string_view kName = "attention_bias_gradient";

  explicit AttentionBiasGradientOp(const AttentionSettings& common) : Op(common) {}

  int sum() const { return settings.operands() + kSum; }

  Specs Infer(InputSpecs inputs) const override;
  int64_t Cost(InputSpecs inputs, InputSpecs outputs) const override;
  bool MayOverwrite(int input) const override { return input == sum(); }
  bool CanAccumulate() const override { return true; }
  Splits SplitsOf(InputSpecs inputs, InputSpecs outputs) const override;
  std::shared_ptr<const Operator> ForPart(const CallPart& part) const override;
  void Run(const CpuCall& call) const;
  void Run(const CudaCall& call) const;
};

}  // namespace tally::internal
