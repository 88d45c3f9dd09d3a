// Sgd, Adam, AdamW and RmsProp: the checks of their settings, and the operators that they call.
#include <cmath>
#include <memory>
#include <string>
#include <string_view>

#include "tally/base/message.h"
#include "tally/nn/core/block_tree.h"
#include "tally/nn/optim/optimizer_state.h"
#include "tally/nn/optimizer.h"
#include "tally/ops/update/update_op.h"

namespace tally {
namespace internal {
namespace {

UpdateMethod SgdMethod(const nn::SgdOptions& options) {
  RequireSetting("Sgd", "momentum", options.momentum, INFINITY);
  RequireSetting("Sgd", "weight_decay", options.weight_decay, INFINITY);
  if (options.nesterov && options.momentum == 0) Reject("Sgd: nesterov needs a momentum");
  const SgdRule rule{options.momentum, options.weight_decay, options.nesterov};
  return {.name = "Sgd",
          .moments = options.momentum == 0 ? 0 : 1,
          .weight_decay = options.weight_decay,
          .make_operator = [rule](const auto& learning_rate, const auto&, int64_t) {
            return std::make_unique<SgdUpdateOp>(learning_rate, rule);
          }};
}

UpdateMethod RmsPropMethod(const nn::RmsPropOptions& options) {
  RequireSetting("RmsProp", "alpha", options.alpha, 1);
  RequireSetting("RmsProp", "epsilon", options.epsilon, INFINITY);
  RequireSetting("RmsProp", "weight_decay", options.weight_decay, INFINITY);
  RequireSetting("RmsProp", "momentum", options.momentum, INFINITY);
  const RmsPropRule rule{options.alpha, options.epsilon, options.weight_decay, options.momentum,
                         options.centered};
  return {.name = "RmsProp",
          .moments = RmsPropUpdateOp(nullptr, rule).TargetsPerParameter() - 1,
          .weight_decay = options.weight_decay,
          .make_operator = [rule](const auto& learning_rate, const auto&, int64_t) {
            return std::make_unique<RmsPropUpdateOp>(learning_rate, rule);
          }};
}

template <typename Options>
UpdateMethod AdamMethod(std::string_view name, const Options& options, bool decoupled) {
  RequireSetting(name, "beta1", options.beta1, 1);
  RequireSetting(name, "beta2", options.beta2, 1);
  RequireSetting(name, "epsilon", options.epsilon, INFINITY);
  RequireSetting(name, "weight_decay", options.weight_decay, INFINITY);
  RequireFloat32OrBFloat16(options.state_type, Message(name, ": state_type"));
  const AdamRule rule{options.beta1,        options.beta2, options.epsilon,
                      options.weight_decay, decoupled,     options.state_type};
  return {.name = std::string(name),
          .moments = 2,
          .state_type = options.state_type,
          .counts_steps = true,
          .weight_decay = options.weight_decay,
          .make_operator = [rule](const auto& learning_rate, const auto& indices, int64_t count) {
            return std::make_unique<AdamUpdateOp>(learning_rate, rule, indices, count);
          }};
}

}  // namespace
}  // namespace internal

namespace nn {

Sgd::Sgd(const std::vector<NamedParameter>& parameters, SgdOptions options)
    : Optimizer(parameters, options.learning_rate, internal::SgdMethod(options)) {}

Adam::Adam(const std::vector<NamedParameter>& parameters, AdamOptions options)
    : Optimizer(parameters, options.learning_rate,
                internal::AdamMethod("Adam", options, /*decoupled=*/false)) {}

AdamW::AdamW(const std::vector<NamedParameter>& parameters, AdamWOptions options)
    : Optimizer(parameters, options.learning_rate,
                internal::AdamMethod("AdamW", options, /*decoupled=*/true)) {}

RmsProp::RmsProp(const std::vector<NamedParameter>& parameters, RmsPropOptions options)
    : Optimizer(parameters, options.learning_rate, internal::RmsPropMethod(options)) {}

}  // namespace nn
}  // namespace tally
