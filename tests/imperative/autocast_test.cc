#include <algorithm>
#include <iterator>
#include <optional>
#include <string>

#include "hwy/targets.h"
#include "tally/backend/cpu/gemm/mixed_kernel.h"
#include "tests/support/fitted_nets.h"
#include "tests/support/runtime_test.h"

namespace tally::testing {
namespace {

using ::testing::ElementsAre;

constexpr DType kNarrow = DType::kBFloat16;

using Autocasting = RuntimeTest;

TEST_F(Autocasting, NestsAndLeavesOtherTypesAndOperatorsAlone) {
  const NDArray x = Ones(cpu_, {2, 2});
  const NDArray precise = Cast(x, DType::kFloat64);
  const NDArray image = Reshape(x, {1, 1, 2, 2});
  {
    const Autocast autocast(kNarrow);
    for (const NDArray& result :
         {MatMul(x, x), Linear(x, x), Attention(x, x, x), Convolve(image, image),
          ConvolveTransposed(image, image, Ones(cpu_, {1}))}) {
      EXPECT_EQ(result.dtype(), kNarrow) << result.name();
    }
    EXPECT_EQ(Tanh(x).dtype(), DType::kFloat32);
    EXPECT_EQ(MatMul(precise, precise).dtype(), DType::kFloat64);
    EXPECT_THROW_WITH(MatMul(x, precise), InvalidArgument, "float32 and float64");
    {
      const Autocast off(DType::kFloat32);
      EXPECT_EQ(MatMul(x, x).dtype(), DType::kFloat32);
    }
    EXPECT_THROW_WITH(const Autocast bad(DType::kFloat64), InvalidArgument, "must be bfloat16");
    const PauseRecording pause;
    EXPECT_EQ(MatMul(x, x).dtype(), kNarrow);
  }
  EXPECT_EQ(MatMul(x, x).dtype(), DType::kFloat32);
}

TEST_F(Autocasting, RoundsFactorsButNotSumsNorTheWeightsGradient) {
  const NDArray x = Reshape(Vector({257, 1, 1, 0}), {2, 2});
  NDArray weight = FromVector<float>(cpu_, {1, 257}, {1, 2});
  weight.AttachGrad();
  const Autocast autocast(kNarrow);
  const Record record;
  const NDArray y = Linear(x, weight, Vector({-511}));
  EXPECT_THAT(Values(y), ElementsAre(1, -510));
  y.Backward();
  EXPECT_THAT(Values(weight.grad()), ElementsAre(257, 1));
}

TEST_F(Autocasting, DoesNotReachIntoBackward) {
  NDArray weight = FromVector<float>(cpu_, {257}, {1, 1});
  weight.AttachGrad();
  const Record record;
  const NDArray y = MatMul(weight, weight);
  const Autocast autocast(kNarrow);
  EXPECT_THAT(Values(Grad(y, {weight})[0]), ElementsAre(514));
  y.Backward();
  EXPECT_THAT(Values(weight.grad()), ElementsAre(514));
}

TEST_F(Autocasting, RoundsAFloat32HeadGradient) {
  NDArray weight = Ones(cpu_, {1, 1});
  weight.AttachGrad();
  const Autocast autocast(kNarrow);
  const Record record;
  const NDArray y = Linear(Ones(cpu_, {1, 1}), weight);
  EXPECT_THROW_WITH(y.Backward(Full(cpu_, {1, 1}, 1, DType::kFloat64)), InvalidArgument,
                    "head gradient is float64");
  y.Backward(Full(cpu_, {1, 1}, 257));
  EXPECT_THAT(Values(weight.grad()), ElementsAre(256));
}

TEST_F(Autocasting, SavesHalfTheBytesAndNoWeights) {
  nn::Sequential net("mlp");
  for (int i = 0; i < 3; ++i) net.Add(nn::Dense(64, {.activation = nn::Act::kRelu}));
  net.Initialize(cpu_);
  const NDArray x = Ones(cpu_, {32, 64});
  net(x);
  const size_t before = ActualBytes(Live());
  const Autocast autocast(kNarrow);
  const Record record;
  const NDArray y = net(x);
  EXPECT_EQ(ActualBytes(Live()) - before, 4 * 32 * 64 * 2);  // The input's cast and three results.
}

TEST(AutocastNets, ATransformerNeedsAThirdLessForItsStepAndFusesTheCastsOfItsNorms) {
  const auto step_bytes = [](DType dtype) {
    Runtime runtime({.dry_run = true});
    nn::Sequential net;
    for (int i = 0; i < 4; ++i) {
      net.Add(nn::TransformerLayer(64, 4, {.feedforward = 256, .norm_first = true}));
    }
    net.Initialize(runtime.cpu());
    const NDArray x = Ones(runtime.cpu(), {64, 64, 64});
    const Autocast autocast(dtype);
    const auto step = Capture([&] {
      const Record record;
      Mean(net(x)).Backward();
    });
    step();
    for (const char* unfused : {"layer_norm{epsilon=1e-05}", "layer_norm_gradient("}) {
      EXPECT_EQ(step.GraphText().find(unfused) == std::string::npos, dtype == kNarrow) << unfused;
    }
    return runtime.cpu().memory().peak_bytes;
  };
  EXPECT_LT(step_bytes(kNarrow), step_bytes(DType::kFloat32) * 2 / 3);
}

TEST_F(Autocasting, IsPartOfAGraphsKey) {
  nn::Sequential net = SmallMlp(cpu_);
  net.Hybridize();
  const NDArray x = Ones(cpu_, {2, 2});
  const auto product = Capture([](const NDArray& a) { return MatMul(a, a); });
  for (const DType dtype : {DType::kFloat32, kNarrow, DType::kFloat32, kNarrow}) {
    const Autocast autocast(dtype);
    EXPECT_EQ(product(x).dtype(), dtype);
    EXPECT_EQ(net(x).dtype(), dtype);
  }
}

enum class Way { kEager, kHybridized, kRecomputed };

// Backward and Step are outside the Autocast.
Floats WeightsAfterSteps(int seed, Way way) {
  Runtime runtime({.threads = 2});
  RandomNet net(seed);
  net.Initialize(runtime.cpu());
  if (way == Way::kHybridized) net.Hybridize();
  if (way == Way::kRecomputed) net.Recompute();
  nn::Sgd optimizer(net.Parameters(), {.learning_rate = 0.1});
  for (int step = 0; step < 2; ++step) {
    const NDArray x = net.Input(runtime.cpu());
    const NDArray labels = net.Labels(runtime.cpu());
    const NDArray loss = [&] {
      const Autocast autocast(kNarrow);
      const Record record;
      return net.Loss(x, labels);
    }();
    EXPECT_EQ(loss.dtype(), DType::kFloat32);
    loss.Backward();
    optimizer.Step();
  }
  Floats weights;
  for (const auto& [key, parameter] : net.Parameters()) {
    if (parameter.has_value())
      std::ranges::copy(Values(parameter.value()), std::back_inserter(weights));
  }
  return weights;
}

TEST(AutocastNets, HaveTheSameBitsHybridizedAndRecomputed) {
  for (int seed = 0; seed < RandomNet::kFamilies; ++seed) {
    const Floats eager = WeightsAfterSteps(seed, Way::kEager);
    EXPECT_TRUE(WeightsAfterSteps(seed, Way::kHybridized) == eager) << seed;
    EXPECT_TRUE(WeightsAfterSteps(seed, Way::kRecomputed) == eager) << seed;
  }
}

// AMX adds 32 terms at a time, so slices of a batch change the last bits of a weight's gradient.
class AutocastNetsWithoutAmx : public ::testing::Test {
 protected:
  void SetUp() override {
    if (internal::TileMixedKernel() != nullptr) hwy::SetSupportedTargetsForTest(HWY_AVX2);
  }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};

TEST_F(AutocastNetsWithoutAmx, HaveTheSameBitsFittedAndTheSameBooksDry) {
  int fitted_nets = 0;
  for (int seed = 0; seed < 2 * RandomNet::kFamilies; ++seed) {
    SCOPED_TRACE(seed);
    const FittedRun plain = RunRandomNet(seed, {.autocast = kNarrow}).value();
    FittedRunOptions options{.budget = plain.memory.peak_bytes * 4 / 5, .autocast = kNarrow};
    const std::optional<FittedRun> fitted = RunRandomNet(seed, options);
    options.dry_run = true;
    const std::optional<FittedRun> dry = RunRandomNet(seed, options);
    ASSERT_EQ(dry.has_value(), fitted.has_value());
    if (!fitted) continue;
    ++fitted_nets;
    EXPECT_TRUE(fitted->values == plain.values);
    EXPECT_TRUE(dry->memory == fitted->memory);
  }
  EXPECT_GE(fitted_nets, RandomNet::kFamilies);
}

TEST(AutocastNets, LearnAsWellAsInFloat32) {
  const auto last_loss = [](DType dtype) {
    Runtime runtime({.threads = 1});
    nn::Sequential net = SmallMlp(runtime.cpu(), 16, 0);
    nn::Adam optimizer(net.Parameters(), {.learning_rate = 0.02});
    const NDArray x = RandomNormal(runtime.cpu(), {128, 3});
    const NDArray labels = ArgMax(x * x, 1);
    const Autocast autocast(dtype);
    for (int step = 0; step < 100; ++step) TrainStep(net, optimizer, x, labels);
    return CrossEntropy(net(x), labels).Item<double>();
  };
  const double expected = last_loss(DType::kFloat32);
  EXPECT_LT(expected, 0.3);
  EXPECT_NEAR(last_loss(kNarrow), expected, 0.1 * expected);
}

}  // namespace
}  // namespace tally::testing
