#include <cmath>

#include "tests/support/runtime_test.h"
#include "tests/support/scratch_folder.h"

namespace tally::testing {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::FloatNear;
using ::testing::Key;
using ::testing::Pointwise;

class BatchNormTest : public RuntimeTest {
 protected:
  BatchNormTest() { norm_.Initialize(cpu_); }

  NDArray Train(const NDArray& x) {
    const Record record;
    return norm_(x);
  }

  // The means, then the variances.
  Floats Running() const {
    return Values(Concat({norm_.running_mean().value(), norm_.running_variance().value()}, 0));
  }

  nn::BatchNorm norm_{{.epsilon = 0, .momentum = 0.5}};
  NDArray batch_ = FromVector<float>(cpu_, {1, 10, 3, 14}, {2, 2});
  Floats after_batch_ = {1, 6, 1.5, 4.5};
};

TEST_F(BatchNormTest, TrainsOnTheBatchAndInfersFromTheRunningStatistics) {
  EXPECT_EQ(Values(norm_(batch_)), Values(batch_));
  EXPECT_EQ(Values(Train(batch_)), (Floats{-1, -1, 1, 1}));
  EXPECT_EQ(Running(), after_batch_);
  EXPECT_THAT(Values(norm_(FromVector<float>(cpu_, {1, 9}, {1, 2}))),
              Pointwise(FloatNear(1e-6), Floats{0, std::sqrt(2.0F)}));
  Train(Zeros(cpu_, {0, 2}));
  EXPECT_EQ(Running(), after_batch_);
  EXPECT_EQ(norm_.Parameters().size(), 2);
  EXPECT_THAT(Owners(Live()), Contains("batchnorm:running_var/state"));
}

TEST_F(BatchNormTest, FrozenItKeepsItsStatisticsAndPassesGradientsOn) {
  norm_.Hybridize();
  Train(batch_);
  norm_.Freeze();
  batch_.AttachGrad();
  const Record record;
  Sum(norm_(batch_)).Backward();
  EXPECT_EQ(Running(), after_batch_);
  const float first = 1 / std::sqrt(1.5F);
  const float second = 1 / std::sqrt(4.5F);
  EXPECT_THAT(Values(batch_.grad()),
              Pointwise(FloatNear(1e-6), Floats{first, second, first, second}));
}

TEST_F(BatchNormTest, AFailedInputLeavesTheStatisticsReadable) {
  const auto step = [&](const NDArray& rows) { return Train(Gather(batch_, 0, rows)).Detach(); };
  auto captured = Capture(step);
  captured(FromVector<int64_t>(cpu_, {0, 1}, {2}));
  const NDArray bad = FromVector<int64_t>(cpu_, {0, 7}, {2});
  EXPECT_THROW(Values(step(bad)), InvalidArgument);
  EXPECT_EQ(Running(), after_batch_);
  EXPECT_THROW(Values(captured(bad)), InvalidArgument);
  EXPECT_EQ(Running(), after_batch_);
  captured(FromVector<int64_t>(cpu_, {1, 0}, {2}));
  EXPECT_EQ(Running(), (Floats{1.5, 9, 1.75, 6.25}));
}

TEST_F(BatchNormTest, RunningOutOfMemoryLeavesTheStatistics) {
  Train(batch_);
  const NDArray large = Ones(cpu_, {4096, 2});
  cpu_.SetMemoryBudget(cpu_.memory().live_bytes + 4096);  // For the statistics, not the result.
  EXPECT_THROW(Train(large), OutOfMemory);
  cpu_.SetMemoryBudget(0);
  EXPECT_EQ(Running(), after_batch_);
}

TEST_F(BatchNormTest, ARefusedInputFixesNoShape) {
  EXPECT_THROW_WITH(Train(Ones(cpu_, {1, 5})), InvalidArgument, "more than one value");
  EXPECT_THROW_WITH(Train(Ones(cpu_, {5})), InvalidArgument, "rank must be at least 2");
  EXPECT_THROW_WITH(Train(Cast(Ones(cpu_, {2, 5}), DType::kFloat64)), InvalidArgument, "Cast");
  Train(batch_);
  EXPECT_THROW_WITH(Train(Ones(cpu_, {2, 5})), InvalidArgument,
                    "has 5 channels, but the weight is [2]");
  EXPECT_THROW_WITH(nn::BatchNorm({.momentum = -1}), InvalidArgument, "momentum is -1");
}

TEST_F(BatchNormTest, SavesPyTorchsKeysAndLoadsGluons) {
  const ScratchFolder folder;
  const auto path = folder.path() / "norm.safetensors";
  io::Save(path, {{"gamma", Vector({2})},
                  {"beta", Vector({1})},
                  {"running_mean", Vector({3})},
                  {"running_var", Vector({16})},
                  {"num_batches_tracked", FromVector<int64_t>(cpu_, {9}, {})}});
  norm_.Load(path);
  EXPECT_EQ(Values(norm_(Full(cpu_, {1, 1}, 11))), Floats{5});
  norm_.Save(path);
  EXPECT_THAT(io::Load(cpu_, path),
              ElementsAre(Key("bias"), Key("running_mean"), Key("running_var"), Key("weight")));
}

// Rows that repeat the channels, end in part of a vector, or span tiles, with either axis
// innermost.
TEST_F(BatchNormTest, ALargeMeanCostsNoAccuracyAtAnySize) {
  for (const Shape& shape : {Shape{7, 3, 1501}, Shape{7, 101, 13}, Shape{3, 1031, 2}}) {
    const NDArray x = RandomNormal(cpu_, {shape[0], shape[2], shape[1]}, 1e4, 1);
    const NDArray exact = Cast(x, DType::kFloat64);
    const NDArray centered = exact - Mean(exact, {0, 1});
    const auto count = static_cast<double>(shape[0] * shape[2]);
    const Floats variance = Values(Sum(centered * centered, {0, 1}) / (count - 1));
    for (const NDArray& input : {Transpose(x), Reshape(Transpose(x), shape)}) {
      nn::BatchNorm norm({.momentum = 1});
      norm.Initialize(cpu_);
      const Record record;
      const NDArray y = norm(input);
      EXPECT_THAT(Values(norm.running_variance().value()), Pointwise(FloatNear(1e-5), variance));
      EXPECT_THAT(Values(Mean(y, {0, 2})), ::testing::Each(FloatNear(0, 5e-3)));
    }
  }
}

using LayerNormTest = RuntimeTest;

TEST_F(LayerNormTest, TakesItsShapeFromTheFirstInputThatItAccepts) {
  nn::LayerNorm norm({.axes = 2, .epsilon = 0});
  norm.Initialize(cpu_);
  EXPECT_THROW_WITH(norm(Ones(cpu_, {3})), InvalidArgument, "rank must be at least 2");
  EXPECT_THROW_WITH(norm(Ones(cpu_, {3, 0})), InvalidArgument, "no features");
  EXPECT_EQ(Values(norm(Counting({2, 2, 1}))), (Floats{-1, 1, -1, 1}));
  EXPECT_EQ(Weights(norm), (Floats{1, 1, 0, 0}));
  EXPECT_THROW_WITH(norm(Ones(cpu_, {1, 2})), InvalidArgument, "the weight's shape, [2, 1]");
  EXPECT_THROW_WITH(nn::LayerNorm({.axes = 0}), InvalidArgument, "axes is 0");
}

using NormLayerTest = RuntimeTest;

TEST_F(NormLayerTest, ToldItsWidthItHasParametersAtOnce) {
  nn::Sequential net("net");
  net.Add(nn::BatchNorm({.in_features = 2}));
  net.Add(nn::LayerNorm({.in_features = 2}));
  net.Add(nn::GroupNorm(1, {.in_features = 2}));
  net.Add(nn::RmsNorm({.in_features = 2}));
  net.Initialize(cpu_);
  EXPECT_EQ(Weights(net), (Floats{1, 1, 0, 0, 1, 1, 0, 0, 1, 1, 0, 0, 1, 1}));
  EXPECT_THAT(Owners(Live()), Contains("net:batchnorm0:running_var/state"));
  EXPECT_THROW_WITH(net(Ones(cpu_, {4, 3})), InvalidArgument, "has 3 channels");
  EXPECT_THAT(Values(net(Counting({1, 2}))), Pointwise(FloatNear(1e-4), Floats{-1, 1}));

  EXPECT_THROW_WITH(nn::BatchNorm({.in_features = 0}), InvalidArgument, "in_features is 0");
  EXPECT_THROW_WITH(nn::RmsNorm({.axes = 2, .in_features = 4}), InvalidArgument, "axes is 2");
  EXPECT_THROW_WITH(nn::GroupNorm(3, {.in_features = 4}), InvalidArgument, "into 3 groups");
  EXPECT_THROW_WITH(nn::GroupNorm(0), InvalidArgument, "groups is 0");
}

TEST_F(NormLayerTest, GroupNormAndRmsNormTakeTheirShapesFromTheFirstInputThatFits) {
  nn::GroupNorm group(2, {.epsilon = 0});
  group.Initialize(cpu_);
  EXPECT_THROW_WITH(group(Ones(cpu_, {1, 3})), InvalidArgument, "into 2 groups");
  EXPECT_EQ(Values(group(Counting({1, 4}))), (Floats{-1, 1, -1, 1}));

  nn::RmsNorm rms;
  rms.Initialize(cpu_);
  EXPECT_THROW_WITH(rms(Ones(cpu_, {})), InvalidArgument, "rank must be at least 1");
  // The mean square is three times the default epsilon.
  EXPECT_THAT(Values(rms(Vector({0x3p-11F, 0, 0, 0, 0, 0}))),
              Pointwise(FloatNear(1e-6), Floats{std::sqrt(4.5F), 0, 0, 0, 0, 0}));
  EXPECT_EQ(rms.Parameters().at(0).key, "weight");
}

TEST_F(NormLayerTest, KeepsOnlyItsInputAndStatistics) {
  NDArray x = RandomNormal(cpu_, {4, 16, 16, 16});
  x.AttachGrad();
  const NDArray ones = Ones(cpu_, {16});
  const Record record;
  const size_t before = cpu_.memory().live_bytes;
  const NDArray y = ApplyRmsNorm(x, ones);
  const NDArray z = ApplyGroupNorm(x, 4, ones, ones);
  const NDArray last = ApplyGroupNorm(Permute(x, {0, 3, 1, 2}), 4, ones, ones);
  const int64_t statistics = int64_t{2} * (4 * 16 * 16 + 2 * 4 * 4);
  EXPECT_EQ(cpu_.memory().live_bytes - before,
            (3 * x.shape().num_elements() + statistics) * sizeof(float));
}

}  // namespace
}  // namespace tally::testing
