#pragma once

#include <cstdint>

#include "tally/backend/formula.h"
#include "tally/imperative/operator.h"

namespace tally::internal {

// What an operator and its gradient have in common. The inputs of both begin with the factors,
// which are the queries, keys and values or one array that packs them, then the padding, and then
// dropout's random key.
struct AttentionSettings {
  int factors() const { return packed ? 1 : 3; }
  int key() const { return factors() + (padded ? 1 : 0); }
  int operands() const { return key() + (dropout > 0 ? 1 : 0); }
  AttentionSettings Of(const CallPart& part) const;
  Attributes attributes() const;

  int64_t heads;
  bool causal, packed, padded;
  double dropout;
  int64_t first_sample = 0;  // Of a part of a call, in the whole one. It matters only to dropout.
};

// One factor or result, as [batch, length, heads, width].
struct HeadMatrices {
  template <typename T>
  T* At(int64_t sample, int64_t head, int64_t row = 0) const {
    return static_cast<T*>(data) + (sample * length + row) * row_stride + offset + head * width;
  }

  void* data;
  int64_t length, width, row_stride, offset;
};

// The factors, or their gradients.
struct AttentionFactors {
  AttentionFactors(const AttentionSettings& settings, std::span<const TensorView> arrays);

  HeadMatrices queries, keys, values;
};

// A kernel takes the queries in blocks of this many. Dropout's random words are laid out to suit.
inline constexpr int64_t kQueryBlock = 32;

// What the kernels of both backends and directions need to know.
struct AttentionProblem : AttentionFactors {
  AttentionProblem(const AttentionSettings& settings, std::span<const TensorView> inputs);

  bool paired() const { return batch > 0 && queries.length > 0 && keys.length > 0; }
  HeadMatrices Result(const TensorView& array) const;

  // The first query that sees `key`; the number of queries if none does.
  TALLY_FORMULA int64_t FirstQuery(int64_t sample, int64_t key) const {
    if (padding != nullptr && padding[sample * keys.length + key]) return queries.length;
    return causal ? key : 0;
  }

  // The place of a weight's word in dropout's random sequence. Blocks start at multiples of 64.
  TALLY_FORMULA int64_t WordOf(int64_t sample, int64_t head, int64_t query, int64_t key) const {
    const int64_t block =
        ((first_sample + sample) * heads + head) * query_blocks + query / kQueryBlock;
    return (block * (keys.length + keys.length % 2) + key) * kQueryBlock + query % kQueryBlock;
  }

  int64_t batch, heads, query_blocks;
  bool causal;
  const bool* padding;  // May be null.
  double scale;
  bool drops;
  const RandomKey* random;  // Null unless it drops.
  int64_t first_sample;
  uint32_t drop_threshold;  // As in DropoutOp.
  double kept_scale;
};

// It keeps no weights. Its gradient computes them again from the logarithms of their totals,
// [batch, heads, queries], and from the random key.
struct AttentionOp final : Op<AttentionOp> {
  static constexpr std::string_view kName = "attention";
  enum Output { kResult, kLogTotals };

  explicit AttentionOp(const AttentionSettings& settings) : settings(settings) {}

  Specs Infer(InputSpecs inputs) const override;
  size_t GpuWorkspaceBytes(InputSpecs inputs, const Target& target) const override;
  int64_t Cost(InputSpecs inputs, InputSpecs outputs) const override;
  Splits SplitsOf(InputSpecs inputs, InputSpecs outputs) const override;
  std::shared_ptr<const Operator> ForPart(const CallPart& part) const override;
  void Save(Saver& saver) const override;
  void Gradient(Backprop& backprop) const override;
  Attributes attributes() const override { return settings.attributes(); }
  void Run(const CpuCall& call) const;
  void Run(const CudaCall& call) const;

  AttentionSettings settings;
};

// Takes AttentionOp's inputs, the result's gradient, and AttentionOp's outputs. Gives a gradient
// for each factor.
struct AttentionGradientOp final : Op<AttentionGradientOp> {
  static constexpr std::string_view kName = "attention_gradient";
  enum LaterInput { kOfResult, kResult, kLogTotals };

  explicit AttentionGradientOp(const AttentionSettings& settings) : settings(settings) {}

  Specs Infer(InputSpecs inputs) const override;
  size_t GpuWorkspaceBytes(InputSpecs inputs, const Target& target) const override;
  int64_t Cost(InputSpecs inputs, InputSpecs outputs) const override;
  Splits SplitsOf(InputSpecs inputs, InputSpecs outputs) const override;
  std::shared_ptr<const Operator> ForPart(const CallPart& part) const override;
  Attributes attributes() const override { return settings.attributes(); }
  void Run(const CpuCall& call) const;
  void Run(const CudaCall& call) const;

  AttentionSettings settings;
};

}  // namespace tally::internal
