// Nets of convolutions on a GPU, where their weights lie with channels last.

#include <cudnn.h>

#include "tally/backend/convolution.h"
#include "tally/ndarray/array_state.h"
#include "tests/exported/pt2_files.h"
#include "tests/gpu/fixture.h"
#include "tests/support/scratch_folder.h"

namespace tally::testing {
namespace {

nn::Sequential SmallCnn(const Device& device) {
  internal::StateOf(device).runtime.random.Seed(1);
  nn::Sequential net("cnn");
  net.Add(nn::Conv2d(4, 3, {.padding = 1}));
  net.Add(nn::Conv2d(2, 3, {.stride = 2, .groups = 2}));
  net.Add(nn::ConvTranspose2d(3, 2));
  net.Add(nn::Dense(1));
  net.Initialize(device);
  return net;
}

void TrainSmallCnn(nn::Block& net, nn::Optimizer& optimizer, const NDArray& x, bool captured) {
  const auto step = [&](const NDArray& input) {
    const Record record;
    const NDArray y = net(input);
    Mean(y * y).Backward();
    nn::ClipGradNorm(net.Parameters(), 0.5);
    optimizer.Step();
  };
  const auto replay = Capture(step);
  for (int i = 0; i < 4; ++i) captured ? replay(x) : step(x);
}

class GpuCnn : public GpuTest {
 protected:
  Floats Trained(const Device& device, bool captured) {
    nn::Sequential net = SmallCnn(device);
    nn::Sgd sgd(net.Parameters(), {.learning_rate = 0.1, .momentum = 0.5});
    TrainSmallCnn(net, sgd, Images(device), captured);
    return Weights(net);
  }

  NDArray Images(const Device& device) { return Sin(Counting({3, 3, 7, 5})).To(device); }

  static bool HasChannelsLast(const NDArray& x) {
    return internal::HasChannelsLast(internal::SpecOf(x));
  }

  static auto Near(const Floats& values) {
    return ::testing::Pointwise(::testing::FloatNear(1e-5F), values);
  }

  const ScratchFolder folder_;
};

TEST_F(GpuCnn, TrainsInACudaGraphAsTheCpuDoes) {
  const Floats captured = Trained(gpu_, /*captured=*/true);
  EXPECT_THAT(captured, Near(Trained(cpu_, /*captured=*/false)));
  EXPECT_EQ(captured, Trained(gpu_, /*captured=*/false));
  if (sim_ == nullptr) return;
  EXPECT_GT(sim_->Calls("cudaGraphLaunch"), 0);
  EXPECT_EQ(sim_->Calls("cudnnGetConvolutionForwardAlgorithm_v7"), 3);
  // The first layer's input wants no gradient.
  EXPECT_EQ(3 * sim_->Calls("cudnnConvolutionBackwardData"),
            2 * sim_->Calls("cudnnConvolutionBackwardFilter"));
}

TEST_F(GpuCnn, GoesOnIfCudnnRefusesDuringACapture) {
  if (sim_ == nullptr) GTEST_SKIP() << "Only the simulator can be made to refuse";
  sim_->FailCall("cudnnConvolutionBackwardFilter", 4, CUDNN_STATUS_EXECUTION_FAILED);
  EXPECT_THAT(Trained(gpu_, /*captured=*/true), Near(Trained(cpu_, /*captured=*/false)));
  EXPECT_GT(sim_->Calls("cudaGraphLaunch"), 0);
}

TEST_F(GpuCnn, FilesAndCheckpointsPassBetweenLayouts) {
  const auto resumed = [&](const Device& first, const Device& then) {
    Floats weights;
    for (const Device& device : {first, then}) {
      nn::Sequential net = SmallCnn(device);
      nn::Sgd sgd(net.Parameters(), {.learning_rate = 0.1, .momentum = 0.5});
      nn::Checkpoint checkpoint(runtime_);
      checkpoint.Track("net", net).Track("sgd", sgd);
      if (!weights.empty()) checkpoint.Load(folder_.path() / "checkpoint");
      TrainSmallCnn(net, sgd, Images(device), /*captured=*/false);
      const nn::Parameter weight = net.Parameters().front().parameter;
      EXPECT_EQ(HasChannelsLast(weight.value()), device == gpu_);
      EXPECT_EQ(HasChannelsLast(weight.grad()), device == gpu_);
      checkpoint.Save(folder_.path() / "checkpoint");
      net.Save(folder_.path() / "weights");
      weights = Weights(net);
    }
    nn::Sequential loaded = SmallCnn(first);
    loaded.Load(folder_.path() / "weights");
    EXPECT_EQ(Weights(loaded), weights);
    return weights;
  };
  const Floats expected = resumed(cpu_, cpu_);
  EXPECT_THAT(resumed(cpu_, gpu_), Near(expected));
  EXPECT_THAT(resumed(gpu_, cpu_), Near(expected));
}

TEST_F(GpuCnn, AUsersRuleUpdatesWeightsAsTheyLie) {
  const auto train = [&](const Device& device) {
    nn::Sequential net = SmallCnn(device);
    const auto delayed = [](nn::UpdateArrays& update) {
      update.value = update.value - update.learning_rate * update.state[0];
      update.state[0] = Reshape(Reshape(update.gradient, {-1}), update.gradient.shape());
    };
    nn::CustomOptimizer optimizer(net.Parameters(),
                                  {.name = "delayed", .state_arrays = 1, .apply = delayed},
                                  {.learning_rate = 0.1});
    TrainSmallCnn(net, optimizer, Images(device), /*captured=*/false);
    return Weights(net);
  };
  EXPECT_THAT(train(gpu_), Near(train(cpu_)));
}

TEST_F(GpuCnn, AChangeToAReshapedWeightOrGradientIsRefusedAndNotLost) {
  nn::Sequential net = SmallCnn(gpu_);
  {
    const Record record;
    Sum(net(Images(gpu_))).Backward();
  }
  const nn::Parameter weight = net.Parameters().front().parameter;
  const auto check = [&](NDArray array) {
    const char* const remedy = "change the array itself";
    NDArray flat = Reshape(array, {-1});
    const Floats before = Values(flat);
    EXPECT_THROW_WITH(flat *= 2, InvalidArgument, remedy);
    EXPECT_THROW_WITH(CopyFromSpan(Slice(flat, 0, 0, 1), Floats{1}), InvalidArgument, remedy);
    EXPECT_THROW_WITH(Capture([&] { Reshape(array, {-1}).CopyFrom(flat); })(), InvalidArgument,
                      remedy);
    EXPECT_EQ(Values(array), before);

    NDArray doubled = Reshape(array, {-1}) * 2;  // It takes over the copy's memory.
    doubled += flat;
    array.CopyFrom(Reshape(doubled, array.shape()));
    EXPECT_EQ(Values(array), Values(flat * 3));
    CopyFromSpan(array, before);
    EXPECT_EQ(Values(FromDlpack(gpu_, ToDlpack(array))), before);
  };
  check(weight.grad());
  check(weight.value());
}

TEST_F(GpuCnn, AReshapedGradientOfImagesWithChannelsLastIsAPlainCopy) {
  NDArray images = Permute(Ones(gpu_, {1, 2, 2, 3}), {0, 3, 1, 2});
  images.AttachGrad();
  NDArray flat = Reshape(images.grad(), {-1});
  flat += 1;
  EXPECT_EQ(Values(flat), Floats(12, 1));
  EXPECT_EQ(Values(images.grad()), Floats(12, 0));
}

// The penalty's gradient is row-major. It comes before the convolution's, after it, and alone.
TEST_F(GpuCnn, GradientsOfEitherLayoutAddUp) {
  const auto train = [&](const Device& device, bool captured) {
    nn::Sequential net = SmallCnn(device);
    const NDArray x = Images(device);
    net(x);
    nn::Adam adam(net.Parameters());
    nn::Sgd sgd({net.Parameters().front()}, {.learning_rate = 0.001});
    const nn::Parameter weight = net.Parameters().front().parameter;
    const auto step = [&](const NDArray& input) {
      const Record record;
      const auto penalty = [&] { return Sum(Sin(CumSum(Reshape(weight.value(), {4, -1}), 1))); };
      const NDArray first = penalty();
      const NDArray loss = first + Mean(net(input));
      (loss + penalty()).Backward();
      adam.Step();
      penalty().Backward();
      nn::ClipGradValue({net.Parameters().front()}, 2);
      sgd.Step();
    };
    const auto replay = Capture(step);
    for (int i = 0; i < 3; ++i) captured ? replay(x) : step(x);
    return Values(weight.value());
  };
  const Floats expected = train(cpu_, /*captured=*/false);
  EXPECT_THAT(train(gpu_, /*captured=*/false), Near(expected));
  EXPECT_THAT(train(gpu_, /*captured=*/true), Near(expected));
}

TEST_F(GpuCnn, AnExportedModelsWeightsHaveChannelsLast) {
  Pt2 file;
  file.Input("x", {Pt2::kBatch, 3, 7, 5})
      .Parameter("weight", {4, 3, 2, 2})
      .Call("y", {Pt2::kBatch, 4, 6, 4}, "conv2d",
            {{"input", Pt2::Tensor("x")}, {"weight", Pt2::Tensor("weight")}})
      .Output("y");
  const auto run = [&](const Device& device) {
    nn::ExportedModule net(file.Write(folder_.path() / "net.pt2"));
    net.Initialize(device);
    EXPECT_EQ(HasChannelsLast(net.Parameters().front().parameter.value()), device == gpu_);
    return Values(net(Images(device)));
  };
  EXPECT_THAT(run(gpu_), Near(run(cpu_)));
}

TEST_F(GpuCnn, NoPassCopiesAWeight) {
  if (sim_ == nullptr) GTEST_SKIP() << "Only the simulator counts launches";
  nn::Conv2d conv(8, 3, {.padding = 1, .bias = false});
  conv.Initialize(gpu_);
  const NDArray head = Permute(Ones(gpu_, {2, 4, 4, 8}), {0, 3, 1, 2});
  NDArray x = head.Clone();
  x.AttachGrad();
  const auto launches = [&] {
    const Record record;
    conv(x).Backward(head);
    runtime_.WaitAll();
    return sim_->KernelLaunches();
  };
  const int64_t before = launches();
  EXPECT_EQ(launches() - before, 3);
}

}  // namespace
}  // namespace tally::testing
