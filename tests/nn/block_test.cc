#include <algorithm>
#include <cmath>

#include "tests/support/runtime_test.h"

namespace tally::testing {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::IsSupersetOf;
using BlockTest = RuntimeTest;

std::vector<std::string> Keys(const nn::Block& block) {
  std::vector<std::string> keys;
  for (const auto& [key, parameter] : block.Parameters()) keys.push_back(key);
  return keys;
}

class Scaled : public nn::Block {
 public:
  Scaled() : Block("scaled") {}
  explicit Scaled(const nn::Parameter& shared)
      : Block("scaled"), scale_(AddParameter("scale", shared)) {}

  const nn::Parameter& scale() const { return scale_; }

 private:
  NDArray Forward(const NDArray& x) override { return fc_(x) * scale_.value(); }

  nn::Dense& fc_ = AddChild("fc", nn::Dense(2, {.bias = false}));
  nn::Parameter scale_ = AddParameter("scale", {2}, nn::Constant(3));
  nn::Parameter calls_ = AddState("calls", {}, nn::Constant(0));
};

TEST_F(BlockTest, PathsAndKeysFollowTheTree) {
  nn::Sequential net("net");
  net.Add(nn::Dense(4));
  net.Add("dense1", nn::Activation(nn::Act::kRelu));
  net.Add(nn::Dense(4));
  net.Add("head", Scaled());
  nn::Sequential moved = std::move(net);
  moved.Initialize(cpu_);
  const Record record;
  moved(Zeros(cpu_, {1, 3})).Backward();
  EXPECT_THAT(Keys(moved), ElementsAre("0.weight", "0.bias", "2.weight", "2.bias", "head.scale",
                                       "head.fc.weight"));
  EXPECT_THAT(Owners(Live()),
              IsSupersetOf({"net:dense0:weight/parameter", "net:dense2:bias/gradient",
                            "net:head:scale/parameter", "net:head:calls/state",
                            "net:head:fc:weight/parameter"}));
}

TEST_F(BlockTest, ASharedParameterCountsOnceAndSumsItsGradients) {
  nn::Sequential net("net");
  const nn::Parameter scale = net.Add(Scaled()).scale();
  net.Add(Scaled(scale));
  net.Initialize(cpu_);
  const Record record;
  const NDArray y = Sum(net(Ones(cpu_, {1, 2})));
  y.Backward();
  EXPECT_THAT(Keys(net), ElementsAre("0.scale", "0.fc.weight", "1.fc.weight"));
  EXPECT_THAT(Owners(Live()), Contains(::testing::EndsWith("scale/parameter")).Times(1));
  EXPECT_THAT(Owners(Live()), Contains("net:scaled0:scale/parameter"));
  // The output is quadratic in the scale, so scale . gradient = 2 y.
  EXPECT_NEAR(Sum(scale.grad() * 3).Item<float>(), 2 * y.Item<float>(), 1e-5);
}

TEST_F(BlockTest, AFreeParameterIsBookedUnderItsScope) {
  const ProfilerScope scope("loss");
  const nn::Parameter temperature(cpu_, "temperature", {1}, nn::Constant(2));
  temperature.grad();
  EXPECT_THAT(Owners(Live()),
              ElementsAre("loss:temperature/parameter", "loss:temperature/gradient"));
  EXPECT_EQ(temperature.value().Item<float>(), 2);
}

TEST_F(BlockTest, ATrainedBlockKeepsItsValuesInANewNet) {
  nn::Sequential trunk = SmallMlp(cpu_);
  trunk(Zeros(cpu_, {1, 2}));
  const Floats before = Weights(trunk);
  nn::Sequential net("net");
  net.Add("trunk", std::move(trunk));
  net.Initialize(cpu_);
  EXPECT_EQ(Weights(net), before);
  EXPECT_THAT(Owners(Live()), ::testing::Each(::testing::StartsWith("net:trunk:dense")));
}

TEST_F(BlockTest, DeferringChangesNoInitialValue) {
  const auto weights = [&](bool draw_in_between) {
    runtime_.Seed(5);
    nn::Sequential net = SmallMlp(cpu_);
    if (draw_in_between) RandomUniform(cpu_, {10});
    net(Zeros(cpu_, {1, 16}));
    return Weights(net);
  };
  EXPECT_EQ(weights(false), weights(true));
  const Floats values = weights(false);
  EXPECT_NE(values[0], values[16 * 16 + 16]);  // The two layers have sequences of their own.
}

TEST_F(BlockTest, InitializersHavePyTorchsRanges) {
  const auto largest = [&](const nn::Initializer& initializer) {
    return std::ranges::max(Values(nn::Parameter(cpu_, "w", {100, 50, 4}, initializer).value()));
  };
  EXPECT_NEAR(largest(nn::Xavier(2)), 2 * std::sqrt(6.0 / 600), 1e-3);
  EXPECT_NEAR(largest(nn::Kaiming()), std::sqrt(6.0 / 200), 1e-3);
  EXPECT_NEAR(largest(nn::Uniform(-3, -2)), -2, 1e-3);
  EXPECT_NEAR(largest(nn::Normal(10, 0.1)), 10.4, 0.1);
  EXPECT_THROW_WITH(nn::Parameter(cpu_, "b", {3}, nn::Xavier()), InvalidArgument, "two axes");
  EXPECT_THROW(nn::Uniform(1, 0), InvalidArgument);
  EXPECT_THROW(nn::Normal(0, -1), InvalidArgument);
}

TEST_F(BlockTest, AWrongInputThrowsWithThePathAndTheValues) {
  nn::Sequential net = SmallMlp(cpu_);
  EXPECT_THROW_WITH(net(Full(cpu_, {1, 9}, 0, DType::kUInt8)), InvalidArgument,
                    "mlp:dense0 (dense): the input is uint8");
  net(Zeros(cpu_, {1, 8}));
  EXPECT_THROW_WITH(net(Zeros(cpu_, {1, 5})), InvalidArgument,
                    "mlp:dense0 (dense): the input has 5 features, but weight [16, 8] expects 8");
}

TEST_F(BlockTest, MisuseSaysWhatToDo) {
  nn::Sequential net("net");
  const nn::Dense& dense = net.Add("fc", nn::Dense(2));
  EXPECT_THROW_WITH(net.Add("fc", nn::Dense(2)), InvalidArgument, "already has");
  EXPECT_THROW_WITH(net(Zeros(cpu_, {1, 2})), InvalidArgument, "net was called before Initialize");
  net.Initialize(cpu_);
  EXPECT_THROW_WITH(dense.weight().value(), InvalidArgument, "net:fc:weight has no value yet");
  EXPECT_THROW_WITH(nn::Dense(0), InvalidArgument, "units is 0");
  EXPECT_THROW_WITH(nn::Dropout(1.5), InvalidArgument, "1.5");

  struct Hollow : nn::Block {
    Hollow() : Block("hollow") {}
  } hollow;
  hollow.Initialize(cpu_);
  EXPECT_THROW_WITH(hollow(Zeros(cpu_, {1})), InvalidArgument, "overrides neither");
}

TEST_F(BlockTest, TakesAndReturnsSeveralArrays) {
  struct SumAndDifference : nn::Block {
    SumAndDifference() : Block("pair") {}
    std::vector<NDArray> ForwardMany(std::span<const NDArray> in) override {
      return {in.front() + in.back(), in.front() - in.back()};
    }
  } block;
  block.Initialize(cpu_);
  const std::vector outputs = block(std::vector{Vector({5}), Vector({3})});
  EXPECT_EQ(outputs.at(1).Item<float>(), 2);
  EXPECT_THROW_WITH(block(Vector({1})), InvalidArgument, "returns 2 arrays");
}

TEST_F(BlockTest, CopyFromIsAllOrNothing) {
  nn::Sequential source = SmallMlp(cpu_);
  nn::Sequential deferred = SmallMlp(cpu_);
  nn::Sequential wider = SmallMlp(cpu_, 17);
  source(Zeros(cpu_, {1, 2}));
  wider(Zeros(cpu_, {1, 2}));
  deferred.CopyFrom(source);
  EXPECT_EQ(Weights(deferred), Weights(source));
  const Floats before = Weights(wider);
  EXPECT_THROW_WITH(wider.CopyFrom(source), InvalidArgument, "0.weight is [16, 2]");
  EXPECT_EQ(Weights(wider), before);
}

TEST_F(BlockTest, AFailedCopyLeavesDeferredParametersDeferred) {
  nn::Sequential source = SmallMlp(cpu_);
  source(Zeros(cpu_, {1, 2}));
  EXPECT_THROW_WITH(SmallMlp(cpu_, 17).CopyFrom(source), InvalidArgument, "must be [17, -1]");
  nn::Sequential target = SmallMlp(cpu_);
  cpu_.SetMemoryBudget(cpu_.memory().live_bytes + 400);
  EXPECT_THROW(target.CopyFrom(source), OutOfMemory);
  EXPECT_FALSE(target.Parameters().front().parameter.has_value());
}

TEST_F(BlockTest, DropoutDropsOnlyInTrainingAndReseedingRepeatsItsMasks) {
  nn::Dropout dropout(0.5);
  dropout.Initialize(cpu_);
  const NDArray x = Ones(cpu_, {100});
  EXPECT_EQ(Values(dropout(x)), Values(x));
  const Record record;
  runtime_.Seed(1);
  const Floats mask = Values(dropout(x));
  EXPECT_NE(Values(dropout(x)), mask);
  runtime_.Seed(1);
  EXPECT_EQ(Values(dropout(x)), mask);
  const Record evaluating({.training = false});
  EXPECT_EQ(Values(dropout(x)), Values(x));
}

}  // namespace
}  // namespace tally::testing
