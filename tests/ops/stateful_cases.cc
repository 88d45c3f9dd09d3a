// Operators that take something from the run: a random key or a learning rate.

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "gtest/gtest.h"
#include "tally/imperative/invoke.h"
#include "tally/ops/random/random_op.h"
#include "tally/ops/reduce/reduce_op.h"
#include "tally/ops/update/clip_op.h"
#include "tally/ops/update/rule_op.h"
#include "tally/ops/update/update_op.h"
#include "tests/ops/case.h"

namespace tally::testing {
namespace {

using A = const Arguments&;
using V = const HostValues&;

// Within five standard errors.
void ExpectMean(const Tensor& draws, double mean, double variance) {
  if (draws.values.empty()) return;
  EXPECT_NEAR(numpy::Mean(draws, {0, 1}).values[0], mean,
              5 * std::sqrt(variance / static_cast<double>(draws.values.size())));
}

void ExpectWithin(const Tensor& draws, double low, double high) {
  for (const double value : draws.values) ASSERT_TRUE(value >= low && value < high) << value;
}

void AddRandomArrays(Table& table) {
  const auto add = [&](const char* name, DType dtype, Call call,
                       void (*property)(V, const Tensor&)) {
    table.Add({.name = name,
               .call = call,
               .property = property,
               .types = {dtype},
               .differentiable = false,
               .large = 1000});
  };
  add(
      "random uniform", DType::kFloat32,
      [](A x) { return RandomUniform(x.device, {x.n, 19}, -1, 5); },
      [](V, const Tensor& draws) {
        ExpectWithin(draws, -1, 5);
        ExpectMean(draws, 2, 3);
        ExpectMean(Map(draws, [](double v) { return v < 0.5 ? 1 : 0; }), 0.25, 0.25 * 0.75);
      });
  add(
      "random normal", DType::kFloat32, [](A x) { return RandomNormal(x.device, {x.n, 19}, 3, 2); },
      [](V, const Tensor& draws) {
        ExpectMean(draws, 3, 4);
        ExpectMean(Map(draws, [](double v) { return (v - 3) * (v - 3); }), 4, 32);
      });
  add(
      "random integers", DType::kInt64, [](A x) { return RandomInt(x.device, {x.n, 19}, -2, 3); },
      [](V, const Tensor& draws) {
        ExpectWithin(draws, -2, 3);
        ExpectMean(draws, 0, 2);
        ExpectMean(Map(draws, [](double v) { return v == 2 ? 1 : 0; }), 0.2, 0.2 * 0.8);
      });

  table.Refuse({"low is 2", {}, [](A x) { return RandomUniform(x.device, {3}, 2, 1); }});
  table.Refuse({"stddev is -1", {}, [](A x) { return RandomNormal(x.device, {3}, 0, -1); }});
  table.Refuse({"low is 4", {}, [](A x) { return RandomInt(x.device, {3}, 4, 4); }});
}

void AddDropout(Table& table) {
  table.Add({.name = "dropout",
             .inputs = {kMatrix},
             .call = [](A x) { return ApplyDropout(x[0], 0.75); },
             .property =
                 [](V x, const Tensor& result) {
                   const Tensor mask = Zip(result, x[0], [](double a, double b) { return a / b; });
                   for (const double factor : mask.values)
                     ASSERT_TRUE(factor == 0 || factor == 4) << factor;
                   ExpectMean(mask, 1, 3);
                 },
             .large = 1000});
  table.Add({.name = "dropout in parts",
             .inputs = {{{2, 3, kN}}},
             .call =
                 [](A x) {
                   using internal::DropoutOp;
                   const NDArray key = Full(x.device, {2}, 3, DType::kInt64);
                   const NDArray part =
                       Apply(DropoutOp(0.5, 3 * x.n), {}, Slice(x[0], 0, 1, 2), key);
                   return part - Slice(Apply(DropoutOp(0.5), {}, x[0], key), 0, 1, 2);
                 },
             .property =
                 [](V, const Tensor& difference) {
                   for (const double value : difference.values) ASSERT_EQ(value, 0);
                 },
             .differentiable = false,
             .large = 7001});
  table.Refuse({"the rate is 1.5", {kMatrix}, [](A x) { return ApplyDropout(x[0], 1.5); }});
}

constexpr int kSteps = 2;  // The second reads the state that the first has written.
constexpr double kRate = 0.125;

// Steps x[0] along the gradient x[1], with `moments` arrays of state, and then any `more`.
NDArray Stepped(A x, const internal::Operator& op, int moments,
                const std::vector<NDArray>& more = {}) {
  std::vector<NDArray> targets = {x[1].Clone()};  // In the gradient's layout.
  targets[0].CopyFrom(x[0]);
  for (int i = 0; i < moments; ++i) targets.push_back(x[1] * 0);
  targets.insert(targets.end(), more.begin(), more.end());
  for (int step = 0; step < kSteps; ++step) {
    internal::Invoke(op, {x[1]}, {}, {.targets = targets});
  }
  return targets[0];
}

NDArray BySgd(A x, const internal::SgdRule& rule) {
  const internal::SgdUpdateOp op(std::make_shared<double>(kRate), rule);
  return Stepped(x, op, rule.momentum != 0 ? 1 : 0);
}

NDArray ByAdam(A x, bool decoupled) {
  const internal::AdamUpdateOp op(
      std::make_shared<double>(kRate),
      {.beta1 = 0.5, .beta2 = 0.75, .epsilon = 0.25, .weight_decay = 0.1, .decoupled = decoupled},
      {1}, 2);
  return Stepped(x, op, 2, {Full(x.device, {2}, 0, DType::kInt64)});
}

template <bool kMomentum, bool kCentered>
NDArray ByRmsProp(A x) {
  const internal::RmsPropUpdateOp op(std::make_shared<double>(kRate),
                                     {.alpha = 0.75,
                                      .epsilon = 0.25,
                                      .weight_decay = 0.1,
                                      .momentum = kMomentum ? 0.5 : 0,
                                      .centered = kCentered});
  return Stepped(x, op, op.TargetsPerParameter() - 1);
}

// A step down the gradient, as a user's rule takes it.
NDArray ByCommit(A x) {
  const NDArray rate = Apply(internal::LearningRateOp(std::make_shared<double>(kRate)), {}, x[1]);
  NDArray target = Zeros(x.device, x[0].shape());
  internal::Invoke(internal::CommitOp(), {x[0] - rate * x[1], rate}, {}, {.targets = {&target, 1}});
  return target;
}

template <bool kMomentum, bool kCentered>
double AfterRmsProp(double value, double gradient) {
  double square = 0;
  double mean = 0;
  double velocity = 0;
  for (int step = 0; step < kSteps; ++step) {
    const double slope = gradient + 0.1 * value;
    square += 0.25 * (slope * slope - square);
    if (kCentered) mean += 0.25 * (slope - mean);
    velocity = (kMomentum ? 0.5 * velocity : 0) + slope / (std::sqrt(square - mean * mean) + 0.25);
    value -= kRate * velocity;
  }
  return value;
}

template <bool kNesterov>
double AfterMomentum(double value, double gradient) {
  double velocity = 0;
  for (int step = 0; step < kSteps; ++step) {
    const double slope = gradient + 0.1 * value;
    velocity = 0.9 * velocity + slope;
    value -= kRate * (kNesterov ? slope + 0.9 * velocity : velocity);
  }
  return value;
}

template <bool kDecoupled>
double AfterAdam(double value, double gradient) {
  double mean = 0;
  double square = 0;
  for (int step = 1; step <= kSteps; ++step) {
    const double slope = kDecoupled ? gradient : gradient + 0.1 * value;
    if (kDecoupled) value -= kRate * 0.1 * value;
    mean += 0.5 * (slope - mean);
    square += 0.25 * (slope * slope - square);
    value -= kRate * mean / (1 - std::pow(0.5, step)) /
             (std::sqrt(square / (1 - std::pow(0.75, step))) + 0.25);
  }
  return value;
}

void AddUpdates(Table& table) {
  const auto add = [&](const char* name, Call call, double (*formula)(double, double),
                       int64_t large = 0) {
    table.Add({.name = name,
               .inputs = {kMatrix, kMatrix},
               .call = call,
               .reference = Binary(formula),
               .types = {DType::kFloat32},
               .differentiable = false,
               .large = large});
  };
  add(
      "sgd", [](A x) { return BySgd(x, {}); },
      [](double value, double gradient) { return value - kSteps * kRate * gradient; });
  add(
      "sgd with momentum", [](A x) { return BySgd(x, {.momentum = 0.9, .weight_decay = 0.1}); },
      AfterMomentum<false>, kLarge);
  add(
      "sgd with Nesterov's momentum",
      [](A x) { return BySgd(x, {.momentum = 0.9, .weight_decay = 0.1, .nesterov = true}); },
      AfterMomentum<true>);
  add("adam", [](A x) { return ByAdam(x, /*decoupled=*/false); }, AfterAdam<false>, kLarge);
  add("adamw", [](A x) { return ByAdam(x, /*decoupled=*/true); }, AfterAdam<true>);
  add("rmsprop", ByRmsProp<false, false>, AfterRmsProp<false, false>);
  add("centered rmsprop", ByRmsProp<false, true>, AfterRmsProp<false, true>);
  add("centered rmsprop with momentum", ByRmsProp<true, true>, AfterRmsProp<true, true>, kLarge);
  add(
      "an update by a rule", ByCommit,
      [](double value, double gradient) { return value - kRate * gradient; }, kLarge);
}

void AddClipping(Table& table) {
  table.Add({.name = "clipping by norm",
             .inputs = {kMatrix},
             .call =
                 [](A x) {
                   const NDArray norm = Sqrt(Apply(internal::SumOfSquaresOp(), {}, x[0]));
                   return Apply(internal::ClipNormOp(2), {}, x[0], norm);
                 },
             .reference =
                 [](V x) {
                   double squares = 0;
                   for (const double value : x[0].values) squares += value * value;
                   Tensor result = x[0];
                   for (double& value : result.values)
                     value *= std::min(1.0, 2 / std::sqrt(squares));
                   return result;
                 },
             .types = {DType::kFloat32},
             .differentiable = false,
             .large = kLarge});
}

void AddMultinomial(Table& table) {
  const Input weights = {.shape = {kN, 5}, .values = {1, 0, 5, 2, 0}};
  const auto add = [&](const char* name, Call call, void (*property)(V, const Tensor&)) {
    table.Add({.name = name,
               .inputs = {weights},
               .call = call,
               .property = property,
               .result_type = DType::kInt64,
               .differentiable = false,
               .large = 340});
  };
  const Call three = [](A x) { return Multinomial(x[0], 3); };
  add(
      "multinomial with replacement", [](A x) { return Multinomial(x[0], 19, Replacement::kWith); },
      [](V x, const Tensor& draws) {
        for (int i = 0; i < 5 && x.n > 0; ++i) {
          const double chance = x[0].values[i] / 8;
          ExpectMean(Map(draws, [&](double v) { return v == i ? 1 : 0; }), chance,
                     chance * (1 - chance));
        }
      });
  add("multinomial without replacement", three, [](V x, const Tensor& draws) {
    for (int64_t row = 0; row < x.n; ++row) {
      ASSERT_TRUE(std::ranges::is_permutation(std::span(draws.values).subspan(3 * row, 3),
                                              std::array{0.0, 2.0, 3.0}));
    }
    const Tensor second = numpy::Take(draws, {{1}, {1}}, 1);
    const double chance = 1.0 / 8 * 5 / 7 + 2.0 / 8 * 5 / 6;
    ExpectMean(Map(second, [](double v) { return v == 2 ? 1 : 0; }), chance, chance * (1 - chance));
  });
  table.Refuse({"the count is 3, but a row of weights [2] has only 2", {{{2}}}, three});
  table.Refuse(
      {"(multinomial): the input is int64", {{.shape = {3}, .dtype = DType::kInt64}}, three});
  const auto fail = [&](const char* message, double weight) {
    table.Refuse({.message = message,
                  .inputs = {{.shape = {2, 3}, .values = {1, 1, 1, 1, weight, 1}}},
                  .call = three,
                  .by_kernel = true});
  };
  fail("row 1 has only 2 weights above zero", 0);
  for (const double bad : {-1.0F, NAN, INFINITY}) fail("the weights of row 1 must have", bad);
}

}  // namespace

void AddStatefulCases(Table& table) {
  AddRandomArrays(table);
  AddDropout(table);
  AddUpdates(table);
  AddClipping(table);
  AddMultinomial(table);
}

}  // namespace tally::testing
