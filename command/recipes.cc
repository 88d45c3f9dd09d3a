#include "command/recipes.h"

#include <algorithm>
#include <array>
#include <string>

#include "absl/strings/ascii.h"
#include "tally/base/message.h"
#include "tally/ops/loss.h"
#include "tally/ops/reduce.h"
#include "tally/ops/views.h"

namespace tally::command {
namespace {

using enum LossRecipe::Targets;
using Parameters = std::vector<nn::NamedParameter>;

constexpr auto kLosses = std::to_array<LossRecipe>({
    {"cross_entropy", kLabels,
     [](const NDArray& output, const NDArray& targets) {
       return CrossEntropy(Reshape(output, {-1, output.shape()[-1]}), Reshape(targets, {-1}));
     }},
    {"bce", kLikeOutput,
     [](const NDArray& output, const NDArray& targets) {
       return BinaryCrossEntropy(output, targets);
     }},
    {"mse", kLikeOutput,
     [](const NDArray& output, const NDArray& targets) {
       return MeanSquaredError(output, targets);
     }},
    {"l1", kLikeOutput,
     [](const NDArray& output, const NDArray& targets) { return L1Loss(output, targets); }},
    {"huber", kLikeOutput,
     [](const NDArray& output, const NDArray& targets) { return HuberLoss(output, targets); }},
    {"mean", kNone, [](const NDArray& output, const NDArray&) { return Mean(output); }},
});

template <typename Optimizer>
std::unique_ptr<nn::Optimizer> MakeWithDefaults(const Parameters& parameters) {
  return std::make_unique<Optimizer>(parameters);
}

constexpr auto kOptimizers = std::to_array<OptimizerRecipe>({
    {"sgd", MakeWithDefaults<nn::Sgd>},
    {"momentum",
     [](const Parameters& parameters) -> std::unique_ptr<nn::Optimizer> {
       return std::make_unique<nn::Sgd>(parameters, nn::SgdOptions{.momentum = 0.9});
     }},
    {"rmsprop", MakeWithDefaults<nn::RmsProp>},
    {"adam", MakeWithDefaults<nn::Adam>},
    {"adamw", MakeWithDefaults<nn::AdamW>},
});

template <typename Recipe>
const Recipe& FindRecipe(const char* option, std::span<const Recipe> recipes,
                         std::string_view name) {
  std::string spelt(name);
  absl::AsciiStrToLower(&spelt);
  std::ranges::replace(spelt, '-', '_');
  std::string choices;
  for (const Recipe& recipe : recipes) {
    if (recipe.name == spelt) return recipe;
    choices.append(choices.empty() ? "" : ", ").append(recipe.name);
  }
  internal::Reject(option, " is \"", name, "\", but must be one of ", choices);
}

}  // namespace

const LossRecipe& FindLoss(std::string_view name) {
  return FindRecipe<LossRecipe>("--loss", kLosses, name);
}

const OptimizerRecipe& FindOptimizer(std::string_view name) {
  return FindRecipe<OptimizerRecipe>("--optimizer", kOptimizers, name);
}

const LossRecipe& DefaultLoss(const Shape& output, std::span<const nn::NamedParameter> parameters) {
  if (output.rank() == 0) return FindLoss("mean");  // The model has computed its own.
  // The model's own matrices take in hidden states, but never logits.
  const auto takes_it_in = [&](const nn::NamedParameter& named) {
    const Shape shape = named.parameter.value().shape();
    return shape.rank() == 2 && shape[1] == output[-1];
  };
  const bool is_logits =
      output[-1] > 1 &&
      (output.rank() == 2 || (output.rank() == 3 && std::ranges::none_of(parameters, takes_it_in)));
  return FindLoss(is_logits ? "cross_entropy" : "mse");
}

}  // namespace tally::command
