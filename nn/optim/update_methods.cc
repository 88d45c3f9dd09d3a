// Sgd, Adam and AdamW: their settings, and which operator each runs.

#include <cmath>

#include "tally/base/message.h"
#include "tally/nn/optim/optimizer_state.h"
#include "tally/nn/optimizer.h"
#include "tally/ops/update/update_op.h"

namespace tally::nn {
namespace {

using internal::RequireSetting;
using internal::UpdateMethod;

UpdateMethod SgdMethod(const SgdOptions& options) {
  RequireSetting("Sgd", "momentum", options.momentum, INFINITY);
  RequireSetting("Sgd", "weight_decay", options.weight_decay, INFINITY);
  if (options.nesterov && options.momentum == 0) internal::Reject("Sgd: nesterov needs a momentum");
  const internal::SgdRule rule{options.momentum, options.weight_decay, options.nesterov};
  return {.name = "Sgd",
          .moments = options.momentum == 0 ? 0 : 1,
          .make_operator = [rule](const auto& learning_rate, const auto&, int64_t) {
            return std::make_unique<internal::SgdUpdateOp>(learning_rate, rule);
          }};
}

template <typename Options>
UpdateMethod AdamMethod(std::string_view name, const Options& options, bool decoupled) {
  RequireSetting(name, "beta1", options.beta1, 1);
  RequireSetting(name, "beta2", options.beta2, 1);
  RequireSetting(name, "epsilon", options.epsilon, INFINITY);
  RequireSetting(name, "weight_decay", options.weight_decay, INFINITY);
  const internal::AdamRule rule{options.beta1, options.beta2, options.epsilon, options.weight_decay,
                                decoupled};
  return {.name = name,
          .moments = 2,
          .counts_steps = true,
          .make_operator = [rule](const auto& learning_rate, const auto& indices, int64_t count) {
            return std::make_unique<internal::AdamUpdateOp>(learning_rate, rule, indices, count);
          }};
}

}  // namespace

Sgd::Sgd(const std::vector<NamedParameter>& parameters, SgdOptions options)
    : Optimizer(parameters, options.learning_rate, SgdMethod(options)) {}

Adam::Adam(const std::vector<NamedParameter>& parameters, AdamOptions options)
    : Optimizer(parameters, options.learning_rate,
                AdamMethod("Adam", options, /*decoupled=*/false)) {}

AdamW::AdamW(const std::vector<NamedParameter>& parameters, AdamWOptions options)
    : Optimizer(parameters, options.learning_rate,
                AdamMethod("AdamW", options, /*decoupled=*/true)) {}

}  // namespace tally::nn
