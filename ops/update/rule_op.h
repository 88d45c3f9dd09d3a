// The two ends of an update that ordinary operators compute. All its commits take one learning
// rate, which fails with any gradient, so either all of them run or none does.
#pragma once

#include <memory>
#include <string_view>
#include <utility>

#include "tally/imperative/operator.h"

namespace tally::internal {

// The optimizer's learning rate, as a float32 scalar. It reads no input, but fails if one has
// failed.
struct LearningRateOp final : Op<LearningRateOp> {
  static constexpr std::string_view kName = "learning_rate";
  static constexpr OpTraits kTraits = {.reads_learning_rate = true};

  explicit LearningRateOp(std::shared_ptr<const double> learning_rate)
      : learning_rate(std::move(learning_rate)) {}

  Specs Infer(InputSpecs /*inputs*/) const override {
    return {TensorSpec::RowMajor(DType::kFloat32, {})};
  }
  bool AcceptsLayout(int /*input*/, const TensorSpec& /*spec*/) const override { return true; }
  int64_t Cost(InputSpecs /*inputs*/, InputSpecs /*outputs*/) const override { return 1; }
  StepValues NextStep(RandomSource& /*random*/) const override {
    return {.learning_rate = *learning_rate};
  }
  Attributes attributes() const override { return {}; }
  static void Run(const CpuCall& call);
  static void Run(const CudaCall& call);

  std::shared_ptr<const double> learning_rate;  // The optimizer's, so that a replay follows it.
};

// Copies each input but the last to a row-major target, unless any input has failed. The elements
// have four or eight bytes.
struct CommitOp final : Op<CommitOp> {
  static constexpr std::string_view kName = "commit";
  static constexpr OpTraits kTraits = {.updates_state = true};

  Specs Infer(InputSpecs inputs) const override {
    Specs targets;
    for (const TensorSpec& input : inputs.first(inputs.size() - 1)) {
      targets.push_back(TensorSpec::RowMajor(input.dtype, input.shape));
    }
    return targets;
  }
  bool HandlesTypes() const override { return true; }
  static void Run(const CpuCall& call);
  static void Run(const CudaCall& call);
};

}  // namespace tally::internal
