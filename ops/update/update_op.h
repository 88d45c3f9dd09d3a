// The optimizers' steps, with PyTorch's formulas: one pass over all parameters. The inputs are the
// float32 gradients. Their targets are laid out as their gradients are.
#pragma once

#include <cmath>
#include <compare>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "tally/backend/formula.h"
#include "tally/imperative/operator.h"
#include "tally/ops/update/rounding_noise.h"

namespace tally::internal {

struct SgdRule {
  double momentum = 0;
  double weight_decay = 0;
  bool nesterov = false;

  // Leaves `velocity` alone if there is no momentum.
  template <typename V>
  TALLY_FORMULA void Update(double learning_rate, V gradient, V& value, V& velocity) const {
    if (weight_decay != 0) gradient = gradient + V(weight_decay) * value;
    if (momentum != 0) {
      velocity = V(momentum) * velocity + gradient;
      gradient = nesterov ? gradient + V(momentum) * velocity : velocity;
    }
    value = value - V(learning_rate) * gradient;
  }
};

struct AdamRule {
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;
  bool decoupled = false;  // AdamW: the decay shrinks the value, and bypasses the moments.
  DType state_type = DType::kFloat32;  // Of the moments. A step uses them before they are rounded.

  // What all elements of a parameter share in one step.
  struct Factors {
    double shrink;
    double step_size;
    double deviation_scale;
    RoundingNoise noise;
  };

  // Steps count from 1.
  TALLY_FORMULA Factors FactorsAt(double learning_rate, int64_t step) const {
    return {.shrink = decoupled ? 1 - learning_rate * weight_decay : 1,
            .step_size = learning_rate / (1 - std::pow(beta1, step)),
            .deviation_scale = 1 / std::sqrt(1 - std::pow(beta2, step)),
            .noise = RoundingNoise::OfStep(step)};
  }

  template <typename V>
  TALLY_FORMULA void Update(const Factors& factors, V gradient, V& value, V& first,
                            V& second) const {
    if (weight_decay != 0 && !decoupled) gradient = gradient + V(weight_decay) * value;
    first = V(beta1) * first + V(1 - beta1) * gradient;
    second = V(beta2) * second + V(1 - beta2) * gradient * gradient;
    const V deviation = Sqrt(second) * V(factors.deviation_scale) + V(epsilon);
    value = V(factors.shrink) * value - V(factors.step_size) * first / deviation;
  }
};

struct RmsPropRule {
  double alpha = 0.99;
  double epsilon = 1e-8;
  double weight_decay = 0;
  double momentum = 0;
  bool centered = false;

  // Leaves `velocity` alone if there is no momentum, and `mean` unless it is centered.
  template <typename V>
  TALLY_FORMULA void Update(double learning_rate, V gradient, V& value, V& square, V& velocity,
                            V& mean) const {
    if (weight_decay != 0) gradient = gradient + V(weight_decay) * value;
    square = V(alpha) * square + V(1 - alpha) * gradient * gradient;
    if (centered) mean = mean + V(1 - alpha) * (gradient - mean);
    gradient = gradient / (Sqrt(centered ? square - mean * mean : square) + V(epsilon));
    if (momentum != 0) {
      velocity = V(momentum) * velocity + gradient;
      gradient = velocity;
    }
    value = value - V(learning_rate) * gradient;
  }
};

// What may differ between the parameters of one update.
struct ParameterSettings {
  auto operator<=>(const ParameterSettings&) const = default;

  double rate_scale = 1;
  double weight_decay = 0;
};

// The targets are some for each parameter, and then any that all share, which count the steps. On
// the CPU, a call that has only the shared ones counts a step and does no more.
struct ParameterUpdate : Operator {
  virtual int TargetsPerParameter() const = 0;

  // The same update, of these parameters alone.
  virtual std::shared_ptr<const Operator> Of(std::span<const int> parameters) const = 0;

  // For the CPU, the update of one parameter whose step has been counted. It takes the shared
  // targets as inputs, after the gradient, so it can be cut.
  virtual std::shared_ptr<const Operator> OfCounted(int parameter) const {
    return Of({&parameter, 1});
  }

  Splits SplitsOf(InputSpecs inputs, InputSpecs outputs) const final;
  bool HandlesTypes() const final { return true; }
  Attributes WithSettings(Attributes attributes) const;

  // One for each parameter, or none if all follow the rule. A GPU takes a launch for each stretch
  // of equal ones.
  std::vector<ParameterSettings> settings;
};

// The elements of `all` at these places, unless it has none.
template <typename T>
std::vector<T> AtPlaces(const std::vector<T>& all, std::span<const int> places) {
  if (all.empty()) return {};
  std::vector<T> some;
  some.reserve(places.size());
  for (const int place : places) some.push_back(all[place]);
  return some;
}

template <typename Derived, typename Rule>
struct UpdateOp : Op<Derived, ParameterUpdate> {
  static constexpr OpTraits kTraits = {.reads_learning_rate = true, .updates_state = true};

  UpdateOp(std::shared_ptr<const double> learning_rate, const Rule& rule)
      : learning_rate(std::move(learning_rate)), rule(rule) {}

  std::shared_ptr<const Operator> Of(std::span<const int> parameters) const override {
    return CopyFor(parameters);
  }
  bool AcceptsLayout(int /*input*/, const TensorSpec& spec) const final { return spec.IsDense(); }
  StepValues NextStep(RandomSource& /*random*/) const final {
    return {.learning_rate = *learning_rate};
  }

  double RateScaleOf(size_t parameter) const {
    return this->settings.empty() ? 1 : this->settings[parameter].rate_scale;
  }
  Rule RuleOf(size_t parameter) const {
    Rule own = rule;
    if (!this->settings.empty()) own.weight_decay = this->settings[parameter].weight_decay;
    return own;
  }

  // A copy with the settings of these parameters alone.
  std::shared_ptr<Derived> CopyFor(std::span<const int> parameters) const {
    auto copy = std::make_shared<Derived>(static_cast<const Derived&>(*this));
    copy->settings = AtPlaces(this->settings, parameters);
    return copy;
  }

  std::shared_ptr<const double> learning_rate;  // The optimizer's, so that a replay follows it.
  Rule rule;
};

// The targets are each parameter's value and, if there is momentum, its velocity.
struct SgdUpdateOp final : UpdateOp<SgdUpdateOp, SgdRule> {
  static constexpr std::string_view kName = "sgd_update";

  using UpdateOp::UpdateOp;

  int TargetsPerParameter() const override { return rule.momentum != 0 ? 2 : 1; }

  Specs Infer(InputSpecs inputs) const override;
  Attributes attributes() const override {
    return WithSettings({{"momentum", rule.momentum},
                         {"weight_decay", rule.weight_decay},
                         {"nesterov", rule.nesterov}});
  }
  void Run(const CpuCall& call) const;
  void Run(const CudaCall& call) const;
};

// The targets are each parameter's value and mean square; its velocity, if there is momentum; and
// its mean, if it is centered.
struct RmsPropUpdateOp final : UpdateOp<RmsPropUpdateOp, RmsPropRule> {
  static constexpr std::string_view kName = "rmsprop_update";

  using UpdateOp::UpdateOp;

  int TargetsPerParameter() const override {
    return 2 + (rule.momentum != 0 ? 1 : 0) + (rule.centered ? 1 : 0);
  }

  Specs Infer(InputSpecs inputs) const override;
  Attributes attributes() const override {
    return WithSettings({{"alpha", rule.alpha},
                         {"epsilon", rule.epsilon},
                         {"weight_decay", rule.weight_decay},
                         {"momentum", rule.momentum},
                         {"centered", rule.centered}});
  }
  void Run(const CpuCall& call) const;
  void Run(const CudaCall& call) const;
};

// The targets are each parameter's value, first moment and second moment; and last an int64
// [slot_count] of step counts, of which parameter i advances element slots[i].
struct AdamUpdateOp final : UpdateOp<AdamUpdateOp, AdamRule> {
  static constexpr std::string_view kName = "adam_update";
  static constexpr int kTargetsPerParameter = 3;

  AdamUpdateOp(std::shared_ptr<const double> learning_rate, const AdamRule& rule,
               std::vector<int64_t> slots, int64_t slot_count)
      : UpdateOp(std::move(learning_rate), rule), slots(std::move(slots)), slot_count(slot_count) {}

  int TargetsPerParameter() const override { return kTargetsPerParameter; }
  std::shared_ptr<const Operator> Of(std::span<const int> parameters) const override;
  std::shared_ptr<const Operator> OfCounted(int parameter) const override;

  Specs Infer(InputSpecs inputs) const override;
  std::shared_ptr<const Operator> ForPart(const CallPart& part) const override;
  Attributes attributes() const override;
  void Run(const CpuCall& call) const;
  void Run(const CudaCall& call) const;

  std::vector<int64_t> slots;
  int64_t slot_count;
  bool counted = false;
  int64_t first_element = 0;  // Of a part, in its parameter.
};

}  // namespace tally::internal
