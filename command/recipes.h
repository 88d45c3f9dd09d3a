// The losses and optimizers that a plan can use.
#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "tally/nn/optimizer.h"

namespace tally::command {

struct LossRecipe {
  enum class Targets { kNone, kLabels, kLikeOutput };

  std::string_view name;
  Targets targets;
  NDArray (*compute)(const NDArray& output, const NDArray& targets);
};

struct OptimizerRecipe {
  std::string_view name;
  std::unique_ptr<nn::Optimizer> (*make)(const std::vector<nn::NamedParameter>& parameters);
};

// Both ignore case, take a hyphen for an underscore, and throw InvalidArgument with the choices.
const LossRecipe& FindLoss(std::string_view name);
const OptimizerRecipe& FindOptimizer(std::string_view name);

// The likeliest loss for a model with this first output and these parameters.
const LossRecipe& DefaultLoss(const Shape& output, std::span<const nn::NamedParameter> parameters);

}  // namespace tally::command
