#include "benchmarks/tally_bench/workloads.h"

#include <array>
#include <memory>
#include <utility>
#include <vector>

namespace tally::bench {
namespace {

constexpr int kChainLength = 1000;
constexpr size_t kBatchCount = 8;
constexpr nn::DenseOptions kRelu = {.activation = nn::Act::kRelu};
constexpr nn::DenseOptions kTanh = {.activation = nn::Act::kTanh};

struct Batch {
  NDArray input;
  NDArray target;
};

// Random data that is made before the clock starts, and the loss that goes with it.
struct Problem {
  std::vector<Batch> batches;
  NDArray (*loss)(const NDArray& output, const NDArray& target, const Name&);
};

Problem Classification(const Device& device, const Shape& input, int64_t classes) {
  Problem problem{.loss = CrossEntropy};
  while (problem.batches.size() < kBatchCount) {
    problem.batches.push_back(
        {RandomNormal(device, input), RandomInt(device, {input[0]}, 0, classes)});
  }
  return problem;
}

Problem Regression(const Device& device, const Shape& input, int64_t outputs) {
  Problem problem{.loss = MeanSquaredError};
  while (problem.batches.size() < kBatchCount) {
    problem.batches.push_back(
        {RandomNormal(device, input), RandomUniform(device, {input[0], outputs})});
  }
  return problem;
}

// Forward, loss, backward and update, on each batch in turn.
template <typename Optimizer, typename Options>
Step Training(const Device& device, Execution execution, nn::Sequential layers, Problem problem,
              Options options) {
  const auto net = std::make_shared<nn::Sequential>(std::move(layers));
  net->Initialize(device);
  const auto optimizer = std::make_shared<Optimizer>(net->Parameters(), options);
  std::function<NDArray(const NDArray&, const NDArray&)> train =
      [net, optimizer, loss_of = problem.loss](const NDArray& input, const NDArray& target) {
        const Record record;
        const NDArray loss = loss_of((*net)(input), target, {});
        loss.Backward();
        optimizer->Step();
        return loss.Detach();
      };
  if (execution == Execution::kCaptured) train = Capture(train);
  return [train, batches = std::move(problem.batches), count = size_t{0}]() mutable {
    const auto& [input, target] = batches[count++ % kBatchCount];
    return train(input, target);
  };
}

// The overhead of a call: each addition needs the one before, and makes a new array.
Step TinyOp(const Device& device, Execution /*always_eager*/) {
  const NDArray first = RandomNormal(device, {16});
  const NDArray increment = RandomNormal(device, {16});
  return [first, increment] {
    NDArray sum = first;
    for (int i = 0; i < kChainLength; ++i) sum = sum + increment;
    return Slice(sum, 0, 0, 1);
  };
}

Step GluonMlp(const Device& device, Execution execution) {
  nn::Sequential net;
  net.Add(nn::Dense(128, kTanh));
  net.Add(nn::Dropout(0.5));
  net.Add(nn::Dense(64, kTanh));
  net.Add(nn::Dense(32, kRelu));
  return Training<nn::Sgd>(device, execution, std::move(net), Regression(device, {16, 10}, 32),
                           nn::SgdOptions{.learning_rate = 0.01});
}

Step MnistMlp(const Device& device, Execution execution) {
  nn::Sequential net;
  net.Add(nn::Dense(256, kRelu));
  net.Add(nn::Dense(128, kRelu));
  net.Add(nn::Dense(10));
  return Training<nn::Adam>(device, execution, std::move(net),
                            Classification(device, {128, 784}, 10),
                            nn::AdamOptions{.learning_rate = 1e-3});
}

Step WideMlp(const Device& device, Execution execution) {
  nn::Sequential net;
  net.Add(nn::Dense(1024, kRelu));
  net.Add(nn::Dense(1024, kRelu));
  net.Add(nn::Dense(10));
  return Training<nn::Sgd>(device, execution, std::move(net),
                           Classification(device, {256, 1024}, 10),
                           nn::SgdOptions{.learning_rate = 0.01, .momentum = 0.9});
}

constexpr std::array kWorkloads = {
    Workload{"tiny_op", TinyOp, kChainLength},
    Workload{"gluon_mlp", GluonMlp},
    Workload{"mnist_mlp", MnistMlp},
    Workload{"wide_mlp", WideMlp},
};

}  // namespace

std::span<const Workload> Workloads() { return kWorkloads; }

}  // namespace tally::bench
