#include <cudnn.h>

#include <span>

#include "tally/backend/convolution.h"
#include "tally/backend/cuda/cudnn_convolution.h"
#include "tests/gpu/cuda_fixture.h"
#include "tests/support/masked_convolution.h"

namespace tally::testing {
namespace {

using GpuConvolution = CudaTest;

// One row of three pixels, with two channels, and one filter of two taps.
TEST_F(GpuConvolution, CudnnTakesChannelsLastAndOverwritesUnlessThereIsABias) {
  using Pass = internal::Convolution::Pass;
  const auto run = [&](Pass pass, float* bias) {
    const auto operand = [&](const Shape& shape, const Floats& values) {
      return internal::TensorView{internal::WithChannelsLast(DType::kFloat32, shape), Send(values)};
    };
    const internal::Convolution conv{pass,
                                     operand({1, 2, 1, 3}, {1, 2, 3, 4, 5, 6}),
                                     operand({1, 2, 1, 2}, {1, 10, 100, 1000}),
                                     operand({1, 1, 1, 2}, {1, 2}),
                                     bias,
                                     {1, 1, 1, 1, 0, 1},
                                     {3, 2, 2, 1, 0, 1},
                                     1};
    const size_t floats = internal::CudnnScratchBytes(conv) / sizeof(float);
    internal::CudnnConvolution cudnn(stream(), /*tf32=*/false);
    cudnn.Run(conv, std::as_writable_bytes(std::span(NewFloats(floats), floats)));
    return Fetch(conv.result().As<float>(), conv.result().size());
  };
  const auto near = [](const Floats& values) {
    return ::testing::Pointwise(::testing::FloatNear(0.01F), values);
  };
  float* bias = Send({7});
  EXPECT_THAT(run(Pass::kForward, nullptr), near({4321, 6543}));
  EXPECT_THAT(run(Pass::kForward, bias), near({4321 + 1, 6543 + 2}));
  EXPECT_THAT(run(Pass::kInputGradient, nullptr), near({1, 10, 102, 1020, 200, 2000}));
  EXPECT_THAT(run(Pass::kWeightGradient, bias), near({7, 10, 13, 16}));
  EXPECT_EQ(Fetch(bias, 1), Floats{3});
}

TEST_F(GpuConvolution, IsTrueFloat32UnlessTf32IsChosen) {
  constexpr float kFine = 1 + 0x1p-12F;
  const auto mean = [&](const Device& device) {
    const NDArray y = Convolve(Full(device, {8, 64, 8, 8}, kFine), Ones(device, {64, 64, 1, 1}));
    return Values(y).front() / 64;
  };
  EXPECT_NEAR(mean(gpu_), kFine, 0x1p-16);
  EXPECT_NEAR(mean(Runtime({.gpu_tf32 = true}).gpu()), 1, sim_ != nullptr ? 0 : 0x1p-11);
}

TEST_F(GpuConvolution, WithoutWinogradNothingLeaksThroughAMask) {
  if (sim_ != nullptr) {
    EXPECT_THAT(MaskLeaks(gpu_, 4, /*winograd=*/true), ::testing::Each(true));
  }
  EXPECT_THAT(MaskLeaks(gpu_, 4, /*winograd=*/false), ::testing::Each(false));
}

Floats TrainSmallCnn(const Device& device, bool captured) {
  nn::Sequential net("cnn");
  net.Add(nn::Conv2d(4, 3, {.padding = 1}));
  net.Add(nn::Conv2d(2, 3, {.stride = 2, .groups = 2}));
  net.Add(nn::Dense(1));
  net.Initialize(device);
  nn::Sgd sgd(net.Parameters(), {.learning_rate = 0.1});
  const auto step = [&](const NDArray& x) {
    const Record record;
    const NDArray y = net(x);
    const NDArray loss = Mean(y * y);
    loss.Backward();
    sgd.Step();
    return loss;
  };
  const auto replay = Capture(step);
  const NDArray x = RandomNormal(device, {3, 3, 7, 5});
  for (int i = 0; i < 4; ++i) captured ? replay(x) : step(x);
  return Weights(net);
}

TEST_F(GpuConvolution, TrainsInACudaGraphAsTheCpuDoes) {
  EXPECT_THAT(TrainSmallCnn(gpu_, /*captured=*/true),
              ::testing::Pointwise(::testing::FloatNear(1e-5F),
                                   TrainSmallCnn(Runtime().cpu(), /*captured=*/false)));
  if (sim_ == nullptr) return;
  EXPECT_GT(sim_->Calls("cudaGraphLaunch"), 0);
  EXPECT_EQ(sim_->Calls("cudnnGetConvolutionForwardAlgorithm_v7"), 2);
  // The first layer's input wants no gradient.
  EXPECT_EQ(2 * sim_->Calls("cudnnConvolutionBackwardData"),
            sim_->Calls("cudnnConvolutionBackwardFilter"));
}

TEST_F(GpuConvolution, SaysWhenNoAlgorithmFitsAndGoesOn) {
  if (sim_ == nullptr) GTEST_SKIP() << "Only the simulator can be made to refuse";
  const auto convolve = [&] {
    return Values(Convolve(Ones(gpu_, {1, 1, 3}), Ones(gpu_, {1, 1, 2})));
  };
  sim_->FailCall("cudnnGetConvolutionForwardWorkspaceSize", 2, CUDNN_STATUS_NOT_SUPPORTED);
  EXPECT_THROW_WITH(convolve(), Error, "cuDNN has no deterministic algorithm");
  EXPECT_EQ(convolve(), Floats(2, 2));
}

}  // namespace
}  // namespace tally::testing
