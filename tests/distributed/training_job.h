#pragma once

#include <functional>
#include <utility>

#include "tally/distributed/data_parallel.h"
#include "tests/support/runtime_test.h"

namespace tally::testing {

enum class Execution { kEager, kCaptured, kHybridized };

// A small net, whose shapes are inferred at its first call, with data and an optimizer.
struct TrainingJob {
  static constexpr int64_t kBatch = 8;

  TrainingJob(Runtime& runtime, const Device& device, int64_t rows, uint64_t net_seed = 1,
              Execution execution = Execution::kEager)
      : net(NewNet(runtime, device, net_seed)),
        sgd(net.Parameters(), {.learning_rate = 0.1, .momentum = 0.9}),
        batches(NewBatches(runtime, device, rows)) {
    runtime.Seed(net_seed);
    if (execution == Execution::kHybridized) net.Hybridize();
    if (execution == Execution::kCaptured) step = Capture(step);
  }

  static nn::Sequential NewNet(Runtime& runtime, const Device& device, uint64_t seed) {
    runtime.Seed(seed);
    nn::Sequential net("net");
    net.Add(nn::Conv2d(3, 3));
    net.Add(nn::Flatten());
    net.Add(nn::Dense(20, {.activation = nn::Act::kTanh}));
    net.Add(nn::Dense(3));
    net.Initialize(device);
    return net;
  }

  static io::Batches<2> NewBatches(Runtime& runtime, const Device& device, int64_t rows) {
    runtime.Seed(7);
    return {{RandomNormal(device, {rows, 2, 5, 5}), RandomInt(device, {rows}, 0, 3)},
            {.size = kBatch}};
  }

  template <typename Passes>
  void Train(const Passes& passes, int epochs = 1) {
    for (int epoch = 0; epoch < epochs; ++epoch) {
      for (const auto& [x, y] : passes) step(x, y);
    }
  }

  nn::Sequential net;
  nn::Sgd sgd;
  io::Batches<2> batches;
  std::function<NDArray(const NDArray&, const NDArray&)> step =
      [this](const NDArray& x, const NDArray& y) { return TrainStep(net, sgd, x, y).Detach(); };
};

}  // namespace tally::testing
