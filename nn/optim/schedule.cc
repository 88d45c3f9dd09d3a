#include "tally/nn/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <string_view>
#include <utility>

#include "tally/base/message.h"
#include "tally/nn/optim/optimizer_state.h"

namespace tally::nn {
namespace {

void RequireSteps(std::string_view schedule, std::string_view what, int64_t steps, int64_t least) {
  if (steps >= least) return;
  internal::Reject(schedule, ": ", what, " is ", steps, ", but must be at least ", least);
}

// `share` says how much of the way from `rate` to `final_rate` is gone at a progress in [0, 1].
Schedule Decay(std::string_view name, double rate, int64_t steps, double final_rate,
               double (*share)(double progress)) {
  internal::RequireSetting(name, "the rate", rate, INFINITY);
  internal::RequireSetting(name, "the final rate", final_rate, INFINITY);
  RequireSteps(name, "the number of steps", steps, 1);
  return [=](int64_t step) {
    RequireSteps(name, "the step", step, 0);
    const double progress = static_cast<double>(std::min(step, steps)) / static_cast<double>(steps);
    return std::lerp(rate, final_rate, share(progress));
  };
}

}  // namespace

Schedule StepDecay(double rate, int64_t period, double factor) {
  internal::RequireSetting("StepDecay", "the rate", rate, INFINITY);
  internal::RequireSetting("StepDecay", "the factor", factor, INFINITY);
  RequireSteps("StepDecay", "the period", period, 1);
  return [=](int64_t step) {
    RequireSteps("StepDecay", "the step", step, 0);
    const int64_t decays = step / period;
    return rate * std::pow(factor, decays);
  };
}

Schedule LinearDecay(double rate, int64_t steps, double final_rate) {
  return Decay("LinearDecay", rate, steps, final_rate, [](double progress) { return progress; });
}

Schedule CosineDecay(double rate, int64_t steps, double final_rate) {
  return Decay("CosineDecay", rate, steps, final_rate,
               [](double progress) { return (1 - std::cos(std::numbers::pi * progress)) / 2; });
}

Schedule Warmup(int64_t steps, Schedule then) {
  RequireSteps("Warmup", "the number of steps", steps, 0);
  if (!then) internal::Reject("Warmup: the schedule to follow it is empty");
  return [steps, then = std::move(then)](int64_t step) {
    RequireSteps("Warmup", "the step", step, 0);
    if (step >= steps) return then(step - steps);
    return then(0) * static_cast<double>(step + 1) / static_cast<double>(steps);
  };
}

}  // namespace tally::nn
