// The outputs of a replay, and its failures, are those of eager code.

#include <cmath>
#include <functional>
#include <set>

#include "tests/support/runtime_test.h"

namespace tally::testing {
namespace {

using CaptureOutputsTest = RuntimeTest;
using ReplayFailureTest = RuntimeTest;

TEST_F(CaptureOutputsTest, AnUnusedOneTakesNoPartInBackward) {
  const auto both = Capture([](const NDArray& x) { return std::pair(x * 2, Log(x)); });
  const NDArray x = Leaf({0});
  const Record record;
  both(x).first.Backward();
  EXPECT_EQ(Values(x.grad()), Floats({2}));
  both(x).second.Backward();
  EXPECT_EQ(Values(x.grad()), Floats({INFINITY}));
}

TEST_F(CaptureOutputsTest, OneThatCannotBeDifferentiatedFailsOnlyIfItIsUsed) {
  const auto both = Capture([](const NDArray& x) {
    const NDArray same = x * 1;
    NDArray spoiled = Tanh(x);
    const PauseRecording pause;
    return std::pair(same, spoiled += 1);
  });
  const NDArray x = Leaf({1});
  const Record record;
  Sum(both(x).first).Backward();
  EXPECT_EQ(Values(x.grad()), Floats({1}));
  EXPECT_THROW_WITH(Sum(both(x).second).Backward(), InvalidArgument, "changed in place");
}

TEST_F(CaptureOutputsTest, WhatOnlyOneNeedsGoesWithItAndIsCheckedForItAlone) {
  NDArray factor = Vector({3}, "factor");
  const auto both = Capture([&](const NDArray& x) {
    return std::pair(x * 2, Sum(Tanh(x * factor * Ones(cpu_, {1 << 12}))));
  });
  const NDArray x = Leaf({1});
  const Record record;
  const MemoryScope scope(cpu_);
  auto [first, second] = both(x);
  second.Backward({.retain_graph = true});
  factor += 1;
  first.Backward({.retain_graph = true});
  EXPECT_EQ(Values(x.grad()), Floats({2}));
  EXPECT_THROW_WITH(second.Backward(), InvalidArgument, "'factor', which has been changed");
  EXPECT_GT(scope.growth_bytes(), 1 << 14);
  second = {};
  EXPECT_LT(scope.growth_bytes(), 1 << 10);
}

TEST_F(CaptureOutputsTest, AnArgumentThatIsReturnedIsTheSameArray) {
  const auto identity = Capture([](const NDArray& x) { return x; });
  const NDArray x = Leaf({1});
  const Record record;
  const NDArray tripled = x * 3;
  NDArray same;
  {
    const PauseRecording pause;
    same = identity(tripled);
  }
  same += x;
  Sum(same).Backward();
  EXPECT_EQ(Values(x.grad()), Floats({4}));
}

TEST_F(CaptureOutputsTest, ACustomGradientMayRunABackwardOfItsOwn) {
  struct Recomputed : CustomOperator {
    explicit Recomputed(const nn::Parameter& weight)
        : CustomOperator("recomputed"), weight(weight) {}
    void Run(const KernelArrays& arrays) const override {
      std::ranges::copy(arrays.input<float>(0), arrays.output<float>(0).begin());
    }
    std::vector<NDArray> Gradient(const GradientArrays& arrays) const override {
      const Record record;
      Sum(weight.value() * arrays.inputs[0]).Backward();
      return arrays.output_gradients;
    }
    nn::Parameter weight;
  };
  const nn::Parameter weight(cpu_, "weight", {1}, nn::Constant(0));
  nn::Sgd sgd({{"weight", weight}}, {.learning_rate = 1});
  const auto apply = Capture([&](NDArray& x) { return ApplyOperator(Recomputed(weight), {x})[0]; });
  for (const float x : {1, 2}) {
    const Record record;
    apply(Leaf({x})).Backward();
    sgd.Step();
  }
  EXPECT_EQ(Values(weight.value()), Floats({-3}));
}

TEST_F(CaptureOutputsTest, GradientsAddUpInTheEagerOrder) {
  const auto block = [](const NDArray& h) { return Tanh(h) * h + Exp(h); };
  NDArray x = RandomNormal(cpu_, {500});
  x.AttachGrad();
  const auto gradient = [&](const auto& function) {
    const Record record;
    const NDArray h = x * 3;
    Sum(Sigmoid(h + function(h) + function(x))).Backward();
    return Values(x.grad());
  };
  EXPECT_EQ(gradient(Capture(block)), gradient(block));
}

TEST_F(ReplayFailureTest, ABadLabelCostsOneUpdateOfAnAccumulatingStep) {
  const auto train = [&](bool captured) {
    runtime_.Seed(1);
    nn::Sequential net = SmallMlp(cpu_);
    nn::Adam adam(net.Parameters());
    std::function<void(const NDArray&)> step = [&](const NDArray& labels) {
      const Record record;
      CrossEntropy(net(Counting({2, 4})), labels).Backward({.accumulate = true});
      adam.Step();
      adam.ZeroGrad();
    };
    if (captured) step = Capture(step);
    std::vector<Floats> weights;
    for (const int label : {0, 1, 7, 2, 0}) {
      step(Full(cpu_, {2}, label, DType::kInt64));
      weights.push_back(Weights(net));
    }
    EXPECT_THROW_WITH(runtime_.WaitAll(), InvalidArgument, "7");
    return weights;
  };
  const std::vector<Floats> weights = train(true);
  EXPECT_EQ(weights, train(false));
  EXPECT_EQ(std::set(weights.begin(), weights.end()).size(), 4);
}

TEST_F(ReplayFailureTest, OnlyWhatDependsOnAFailureFails) {
  NDArray calls = Vector({0});
  const auto lookup = Capture([&](const NDArray& table, const NDArray& index) {
    const NDArray row = Gather(table, 0, index);
    calls += 1;
    return std::pair(row, Sum(table));
  });
  const auto [row, sum] = lookup(Vector({1, 2}), Full(cpu_, {1}, 5, DType::kInt64));
  EXPECT_THROW_WITH(Values(row), InvalidArgument, "5");
  EXPECT_EQ(Values(sum), Floats({3}));
  const auto [from_failed, unaffected] = lookup(Vector({1, 2}), Cast(row, DType::kInt64));
  EXPECT_THROW_WITH(Values(from_failed), InvalidArgument, "5");
  EXPECT_EQ(Values(unaffected), Floats({3}));
  EXPECT_EQ(Values(calls), Floats({2}));
  EXPECT_THROW(runtime_.WaitAll(), InvalidArgument);
}

TEST_F(ReplayFailureTest, OverwritingAPartOfAFailedArrayLeavesItFailed) {
  const auto clear = Capture([&](NDArray& x) { x.CopyFrom(Zeros(cpu_, {})); });
  const NDArray failed = Gather(Vector({1}), 0, Full(cpu_, {2}, 5, DType::kInt64));
  clear(Slice(failed, 0, 0, 1));
  EXPECT_THROW(Values(failed), InvalidArgument);
  clear(failed);
  EXPECT_EQ(Values(failed), Floats({0, 0}));
  EXPECT_THROW(runtime_.WaitAll(), InvalidArgument);
}

}  // namespace
}  // namespace tally::testing
