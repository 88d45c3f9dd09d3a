// Optimizers, and a run with any of them, that the tests of the CPU and of a GPU share.
#pragma once

#include <bit>
#include <cmath>
#include <memory>
#include <optional>
#include <vector>

#include "tally/nn/optim/optimizer_state.h"
#include "tests/support/runtime_test.h"

namespace tally::testing {

inline void ApplyLion(nn::UpdateArrays& update) {
  NDArray& momentum = update.state[0];
  const NDArray mixed = 0.9 * momentum + 0.1 * update.gradient;
  const NDArray sign = Cast(mixed > 0, DType::kFloat32) - Cast(mixed < 0, DType::kFloat32);
  update.value -= update.learning_rate * (sign + update.weight_decay * update.value);
  momentum = 0.99 * momentum + 0.01 * update.gradient;
}

inline const nn::UpdateRule kLion = {.name = "Lion", .state_arrays = 1, .apply = ApplyLion};

using MakeOptimizer = std::unique_ptr<nn::Optimizer> (*)(const std::vector<nn::NamedParameter>&,
                                                         double rate, double decay);

inline std::unique_ptr<nn::Optimizer> MakeLion(const std::vector<nn::NamedParameter>& parameters,
                                               double rate, double decay) {
  return std::make_unique<nn::CustomOptimizer>(parameters, kLion,
                                               nn::CustomOptimizerOptions{rate, decay});
}

template <typename Method, typename Options>
std::unique_ptr<nn::Optimizer> MakeBuiltIn(const std::vector<nn::NamedParameter>& parameters,
                                           double rate, double decay) {
  return std::make_unique<Method>(parameters,
                                  Options{.learning_rate = rate, .weight_decay = decay});
}

inline std::unique_ptr<nn::Optimizer> MakeNarrowAdam(
    const std::vector<nn::NamedParameter>& parameters, double rate, double decay) {
  return std::make_unique<nn::Adam>(parameters, nn::AdamOptions{.learning_rate = rate,
                                                                .weight_decay = decay,
                                                                .state_type = DType::kBFloat16});
}

// Both moments after a first step, with gradients of many sizes.
inline std::vector<Floats> FirstMoments(const Device& device, DType state_type) {
  constexpr int64_t kSize = 40'003;
  const nn::Parameter weight(device, "weight", {kSize}, nn::Constant(0));
  nn::Adam adam({{"weight", weight}}, {.state_type = state_type});
  Floats slopes(kSize);
  for (int i = 0; i < kSize; ++i)
    slopes[i] = std::ldexp(static_cast<float>(i % 1999 - 999), i % 7 - 12);
  slopes[1] = std::bit_cast<float>(0x7FFFFFFF);  // The NaN that a carry would spoil.
  slopes[2] = -INFINITY;
  const Record record;
  (weight.value() * 1).Backward(FromVector(device, slopes, {kSize}));
  adam.Step();
  const std::vector<NDArray>& moments = internal::StateOf(adam).entries[0].moments;
  return {Values(moments[0]), Values(moments[1])};
}

// A first step stores float32's moments, rounded by each element's noise.
inline void ExpectMomentsRoundedByNoise(const Device& device) {
  const std::vector<Floats> wide = FirstMoments(device, DType::kFloat32);
  const std::vector<Floats> narrow = FirstMoments(device, DType::kBFloat16);
  const auto noise = internal::RoundingNoise::OfStep(1);
  for (const int moment : {0, 1}) {
    EXPECT_TRUE(std::isnan(narrow[moment][1]));
    for (int64_t i = 2; i < std::ssize(wide[moment]); ++i) {
      const uint32_t sum = std::bit_cast<uint32_t>(wide[moment][i]) + (noise.At(i) >> 16);
      ASSERT_EQ(narrow[moment][i], std::bit_cast<float>(sum & 0xFFFF0000)) << "element " << i;
    }
  }
}

inline const std::vector<MakeOptimizer> kEveryOptimizer = {
    MakeBuiltIn<nn::Sgd, nn::SgdOptions>,
    MakeBuiltIn<nn::Adam, nn::AdamOptions>,
    MakeBuiltIn<nn::AdamW, nn::AdamWOptions>,
    MakeBuiltIn<nn::RmsProp, nn::RmsPropOptions>,
    MakeNarrowAdam,
    MakeLion};

// Three dense layers and one batch, the same in every run.
struct OptimizerRun {
  explicit OptimizerRun(bool on_gpu = false, bool dry = false)
      : runtime({.threads = 2, .dry_run = dry}), device(on_gpu ? runtime.gpu() : runtime.cpu()) {
    net.Add(nn::Dense(8, {.activation = nn::Act::kTanh, .in_features = 5}));
    net.Add(nn::Dense(8, {.activation = nn::Act::kTanh, .in_features = 8}));
    net.Add(nn::Dense(3, {.in_features = 8}));
    net.Initialize(device);
  }

  Runtime runtime;
  Device device;
  nn::Sequential net{"net"};
  NDArray x = RandomNormal(device, {6, 5});
  NDArray labels = RandomInt(device, {6}, 0, 3);
};

// Groups under one optimizer must give the bits of an optimizer for each, at a changing rate, and a
// bad batch in between must change nothing.
inline void ExpectGroupsLikeOptimizers(MakeOptimizer make, bool on_gpu,
                                       std::optional<CaptureOptions> capture) {
  OptimizerRun apart(on_gpu);
  OptimizerRun together(on_gpu);
  const auto every_other = [](const OptimizerRun& run, int first) {
    const auto all = run.net.Parameters();
    return std::vector{all[first], all[first + 2], all[first + 4]};
  };
  const auto of_weights = make(every_other(apart, 0), 0, 0.5);
  const auto of_biases = make(every_other(apart, 1), 0, 0.125);
  const auto of_all = make(together.net.Parameters(), 0, 0.5);
  of_all->Configure(every_other(together, 1), {.learning_rate_scale = 0.25});
  of_all->Configure(every_other(together, 1), {.weight_decay = 0.125});

  const auto eager = [&](const NDArray& labels) {
    return TrainStep(together.net, *of_all, together.x, labels);
  };
  const auto captured = Capture(eager, capture.value_or(CaptureOptions()));
  const auto step = [&](const NDArray& labels) {
    return capture ? captured(labels) : eager(labels);
  };
  const Floats start = Weights(together.net);
  for (const double rate : {0.1, 0.05, 0.02}) {
    of_weights->set_learning_rate(rate);
    of_biases->set_learning_rate(rate / 4);
    TrainStep(apart.net, *of_weights, apart.x, apart.labels);
    of_biases->Step();
    of_all->set_learning_rate(rate);
    step(together.labels);
    EXPECT_THROW(step(together.labels + 3).Item<float>(), InvalidArgument);
    EXPECT_THROW(together.runtime.WaitAll(), InvalidArgument);
  }
  EXPECT_NE(Weights(together.net), start);
  EXPECT_EQ(Weights(together.net), Weights(apart.net));
  if (capture) {
    EXPECT_EQ(captured.stats().misses, 1);
  }
}

}  // namespace tally::testing
