#include <algorithm>
#include <cmath>

#include "tests/support/runtime_test.h"
#include "tests/support/scratch_folder.h"

namespace tally::testing {
namespace {

using ConvTest = RuntimeTest;

TEST_F(ConvTest, TakesItsInputChannelsFromTheFirstInputThatFits) {
  nn::Conv2d conv(8, {3, 5}, {.stride = {1, 2}, .padding = 1, .groups = 2});
  conv.Initialize(cpu_);
  EXPECT_THROW_WITH(conv(Ones(cpu_, {1, 5, 9, 9})), InvalidArgument,
                    "5 channels, which do not divide into 2 groups");
  EXPECT_THROW_WITH(conv(Ones(cpu_, {4, 9, 9})), InvalidArgument,
                    "[batch, channels, height, width]");
  EXPECT_THROW_WITH(conv(Ones(cpu_, {1, 4, 9, 2})), InvalidArgument, "smaller than the kernel");
  EXPECT_EQ(conv(Ones(cpu_, {2, 6, 9, 9})).shape(), (Shape{2, 8, 9, 4}));
  EXPECT_EQ(conv.weight().value().shape(), (Shape{8, 3, 3, 5}));
  EXPECT_THROW_WITH(conv(Ones(cpu_, {1, 4, 9, 9})), InvalidArgument, "the input has 4 channels");

  const Floats weights = Weights(conv);
  const float bound = 1 / std::sqrt(3.0F * 3 * 5);
  EXPECT_NEAR(std::ranges::max(weights), 0.975 * bound, 0.025 * bound);
  EXPECT_NEAR(std::ranges::min(weights), -0.975 * bound, 0.025 * bound);
}

TEST_F(ConvTest, RefusesBadSettingsAtConstruction) {
  EXPECT_THROW_WITH(nn::Conv2d(0, 3), InvalidArgument, "channels is 0");
  EXPECT_THROW_WITH(nn::Conv2d(4, {3, -1}), InvalidArgument, "a kernel's size is -1");
  EXPECT_THROW_WITH(nn::Conv1d(4, 3, {.stride = 0}), InvalidArgument, "stride is 0");
  EXPECT_THROW_WITH(nn::Conv1d(4, 3, {.groups = 3}), InvalidArgument, "divide into 3 groups");
}

TEST_F(ConvTest, SlidesAlongASequence) {
  nn::Conv1d conv(1, 2,
                  {.stride = 2,
                   .padding = 1,
                   .bias = false,
                   .dilation = 3,
                   .weight_initializer = nn::Constant(1)});
  conv.Initialize(cpu_);
  EXPECT_EQ(Values(conv(Counting({1, 1, 7}))), (Floats{2, 1 + 4, 3 + 6}));
}

TEST_F(ConvTest, TakesItsInputChannelsFromALoadedFile) {
  const ScratchFolder folder;
  nn::Conv2d saved(4, 3, {.groups = 2});
  nn::Conv2d loaded(4, 3, {.groups = 2});
  saved.Initialize(cpu_);
  loaded.Initialize(cpu_);
  const NDArray x = RandomNormal(cpu_, {2, 6, 5, 5});
  const Floats expected = Values(saved(x));
  saved.Save(folder.path() / "conv.safetensors");
  loaded.Load(folder.path() / "conv.safetensors");
  EXPECT_EQ(loaded.weight().value().shape(), (Shape{4, 3, 3, 3}));
  EXPECT_EQ(Values(loaded(x)), expected);
}

TEST_F(ConvTest, ABiasLearnsBesideAFrozenWeight) {
  NDArray bias = Zeros(cpu_, {2});
  bias.AttachGrad();
  const Record record;
  Sum(Convolve(Ones(cpu_, {3, 1, 4, 4}), Ones(cpu_, {2, 1, 3, 3}), bias)).Backward();
  EXPECT_EQ(Values(bias.grad()), Floats(2, 3 * 2 * 2));
  Sum(Convolve(Ones(cpu_, {3, 1, 7}), Ones(cpu_, {2, 1, 3}), bias)).Backward();
  EXPECT_EQ(Values(bias.grad()), Floats(2, 3 * 5));
}

TEST_F(ConvTest, ATransposedLayerHasPyTorchsWeight) {
  nn::ConvTranspose2d conv(6, 3, {.stride = 2, .padding = 1, .output_padding = 1, .groups = 2});
  conv.Initialize(cpu_);
  EXPECT_THROW_WITH(conv(Ones(cpu_, {1, 5, 4, 4})), InvalidArgument, "divide into 2 groups");
  EXPECT_EQ(conv(Ones(cpu_, {2, 16, 4, 5})).shape(), (Shape{2, 6, 8, 10}));
  EXPECT_EQ(conv.weight().value().shape(), (Shape{16, 3, 3, 3}));
  const float bound = 1 / std::sqrt(3.0F * 3 * 3);
  EXPECT_NEAR(std::ranges::max(Weights(conv)), 0.975 * bound, 0.025 * bound);
  EXPECT_THROW_WITH(nn::ConvTranspose1d(4, 3, {.output_padding = 1}), InvalidArgument,
                    "output_padding is 1");

  nn::ConvTranspose1d line(1, 3,
                           {.stride = 2, .bias = false, .weight_initializer = nn::Constant(1)});
  line.Initialize(cpu_);
  EXPECT_EQ(Values(line(Counting({1, 1, 3}))), (Floats{0, 0, 1, 1, 3, 2, 2}));
}

TEST_F(ConvTest, PassesOnTheChoiceAgainstWinograd) {
  nn::Conv1d conv(2, 3, {.winograd = false});
  conv.Initialize(cpu_);
  conv.Hybridize();
  conv(Ones(cpu_, {1, 2, 5}));
  EXPECT_THAT(conv.GraphText(), ::testing::HasSubstr("winograd=false"));
}

// A wide image, so that the padded rows outweigh the result.
auto PeakOfAConvolution(Runtime& runtime, const Device& device) {
  nn::Sequential net("net");
  net.Add(nn::Conv2d(1, {9, 1}, {.stride = 4, .padding = 4}));
  net.Initialize(device);
  net(Ones(device, {2, 3, 4, 500}));
  return std::pair(device.memory().peak_bytes, runtime.profiler().AtPeak(device));
}

TEST_F(ConvTest, ThePredictedPeakIncludesConvolutionWorkspace) {
  Runtime dry({.dry_run = true});
  EXPECT_EQ(PeakOfAConvolution(dry, dry.cpu()), PeakOfAConvolution(runtime_, cpu_));
  for (const Device& device : {dry.cpu(), dry.gpu()}) {
    const auto [peak, rows] = PeakOfAConvolution(dry, device);
    const auto workspace = std::ranges::find(rows, Role::kWorkspace, &Allocation::role);
    ASSERT_NE(workspace, rows.end());
    EXPECT_EQ(workspace->scope, "net:conv2d0");
    EXPECT_GT(workspace->actual_bytes, peak / 2);
    EXPECT_EQ(ActualBytes(rows), peak);
  }
}

}  // namespace
}  // namespace tally::testing
