// A convolution's passes on a GPU: cuDNN's algorithms, and the products that stand in for them.

#include <cudnn.h>

#include <iostream>
#include <span>
#include <string>
#include <vector>

#include "tally/backend/cuda/cudnn_convolution.h"
#include "tally/backend/gpu_convolution.h"
#include "tally/ndarray/array_state.h"
#include "tests/gpu/cuda_fixture.h"
#include "tests/support/close.h"
#include "tests/support/masked_convolution.h"

namespace tally::testing {
namespace {

using ConvolutionPass = internal::Convolution::Pass;
using sim::DnnAlgorithms;

struct ConvolutionCase {
  std::string name;
  Shape x, weight;
  ConvolutionOptions options = {};
};

std::vector<ConvolutionCase> OddConvolutions() {
  return {{"plain", {3, 8, 9, 7}, {8, 8, 3, 3}, {.padding = 1}},
          {"every option", {2, 6, 7, 9}, {10, 3, 3, 2}, {{2, 3}, {3, 1}, {1, 2}, 2}},
          {"depthwise", {2, 5, 23}, {5, 1, 4}, {2, 2, 2, 5}},
          {"pointwise", {2, 6, 3, 5}, {4, 3, 1, 1}, {.groups = 2}},
          {"pointwise that skips", {2, 3, 5, 4}, {2, 3, 1, 1}, {.stride = 2}}};
}

std::vector<ConvolutionCase> SmallNetConvolutions(int64_t batch) {
  return {{"LeNet 1", {batch, 1, 28, 28}, {6, 1, 5, 5}, {.padding = 2}},
          {"LeNet 2", {batch, 6, 14, 14}, {16, 6, 5, 5}},
          {"ResNet-8 stem", {batch, 3, 32, 32}, {16, 3, 3, 3}, {.padding = 1}},
          {"ResNet-8 down", {batch, 16, 32, 32}, {32, 16, 3, 3}, {.stride = 2, .padding = 1}},
          {"ResNet-8 shortcut", {batch, 32, 16, 16}, {64, 32, 1, 1}, {.stride = 2}},
          {"ResNet-8 last", {batch, 64, 8, 8}, {64, 64, 3, 3}, {.padding = 1}}};
}

// At their usual batches, which only a card has the time to compute.
std::vector<ConvolutionCase> FullSizeConvolutions() {
  std::vector<ConvolutionCase> all = SmallNetConvolutions(64);
  all.insert(all.end(),
             {{"ResNet-8 first", {64, 16, 32, 32}, {16, 16, 3, 3}, {.padding = 1}},
              {"ResNet-18 stem", {16, 3, 224, 224}, {64, 3, 7, 7}, {.stride = 2, .padding = 3}},
              {"ResNet-18 first", {16, 64, 56, 56}, {64, 64, 3, 3}, {.padding = 1}},
              {"ResNet-18 down", {16, 64, 56, 56}, {128, 64, 3, 3}, {.stride = 2, .padding = 1}},
              {"ResNet-18 shortcut", {16, 128, 28, 28}, {256, 128, 1, 1}, {.stride = 2}},
              {"ResNet-18 last", {16, 512, 7, 7}, {512, 512, 3, 3}, {.padding = 1}}});
  return all;
}

class GpuConvolution : public CudaTest {
 protected:
  // The result, and the gradients of the input, the weight and the bias, from the same values on
  // any device. Those of `whole` are -1, 0 and 1, so that every sum is exact in float32.
  static std::vector<NDArray> AllPasses(const Device& device, const ConvolutionCase& row,
                                        bool whole = false, DType dtype = DType::kFloat32) {
    internal::StateOf(device).runtime.random.Seed(1);
    const Device cpu = internal::StateOf(device).runtime.cpu.Handle();
    const auto draw = [&](const Shape& shape) {
      const NDArray values =
          whole ? RandomInt(cpu, shape, -1, 2) : RandomUniform(cpu, shape, -1, 1);
      return Cast(values, dtype).To(device);
    };
    std::vector<NDArray> leaves = {draw(row.x), draw(row.weight), draw({row.weight[0]})};
    for (NDArray& leaf : leaves) leaf.AttachGrad();
    const Record record;
    const NDArray y = Convolve(leaves[0], leaves[1], leaves[2], row.options);
    y.Backward(draw(y.shape()));
    return {y.Detach(), leaves[0].grad(), leaves[1].grad(), leaves[2].grad()};
  }

  static void ExpectAlike(const std::vector<NDArray>& actual, const std::vector<NDArray>& expected,
                          double tolerance) {
    for (size_t i = 0; i < expected.size(); ++i) {
      EXPECT_TRUE(IsCloseTo(actual[i], expected[i], tolerance, tolerance)) << "array " << i;
    }
  }

  void ExpectExact(const Device& gpu, ConvolutionCase row, DType dtype = DType::kFloat32) {
    SCOPED_TRACE(row.name);
    const std::vector<NDArray> actual = AllPasses(gpu, row, /*whole=*/true, dtype);
    row.options.winograd = false;
    ExpectAlike(actual, AllPasses(cpu_, row, /*whole=*/true, dtype), 0);
  }
};

// One row of three pixels, with two channels, and one filter of two taps.
TEST_F(GpuConvolution, CudnnTakesChannelsLastAndOverwrites) {
  const auto run = [&](ConvolutionPass pass) {
    const auto operand = [&](const Shape& shape, const Floats& values) {
      return internal::TensorView{internal::WithChannelsLast(DType::kFloat32, shape), Send(values)};
    };
    const internal::Convolution conv{pass,
                                     operand({1, 2, 1, 3}, {1, 2, 3, 4, 5, 6}),
                                     operand({1, 2, 1, 2}, {1, 10, 100, 1000}),
                                     operand({1, 1, 1, 2}, {1, 2}),
                                     nullptr,
                                     {1, 1, 1, 1, 0, 1},
                                     {3, 2, 2, 1, 0, 1},
                                     1};
    const size_t floats = internal::GpuConvolutionPlan(conv).ScratchBytes({}) / sizeof(float);
    internal::CudnnConvolution cudnn(stream(), /*tf32=*/false, /*deterministic=*/false);
    EXPECT_TRUE(cudnn.TryRun(conv, std::as_writable_bytes(std::span(NewFloats(floats), floats))));
    return Fetch(conv.result().As<float>(), conv.result().size());
  };
  const auto near = [](const Floats& values) {
    return ::testing::Pointwise(::testing::FloatNear(0.01F), values);
  };
  EXPECT_THAT(run(ConvolutionPass::kForward), near({4321, 6543}));
  EXPECT_THAT(run(ConvolutionPass::kInputGradient), near({1, 10, 102, 1020, 200, 2000}));
  EXPECT_THAT(run(ConvolutionPass::kWeightGradient), near({7, 10, 13, 16}));
}

TEST_F(GpuConvolution, IsTrueFloat32UnlessTf32IsChosen) {
  static constexpr float kFine = 1 + 0x1p-12F;
  const auto mean = [](const RuntimeOptions& options) {
    const Device gpu = Runtime(options).gpu();
    const NDArray y = Convolve(Full(gpu, {2, 64, 8, 8}, kFine), Ones(gpu, {64, 64, 1, 1}));
    return Values(y).front() / 64;
  };
  // The smaller workspace leaves the simulator only the products.
  for (const size_t workspace : {0, 1}) {
    EXPECT_NEAR(mean({.gpu_convolution_workspace = workspace}), kFine, 0x1p-16);
    EXPECT_NEAR(mean({.gpu_tf32 = true, .gpu_convolution_workspace = workspace}), 1,
                sim_ != nullptr ? 0 : 0x1p-11);
  }
}

TEST_F(GpuConvolution, OnlyTf32AllowsWinogradWhichLeaksThroughAMask) {
  const Device quick = Runtime({.gpu_tf32 = true}).gpu();
  if (sim_ != nullptr) {
    EXPECT_THAT(MaskLeaks(quick, 4, /*winograd=*/true), ::testing::Each(true));
  }
  EXPECT_THAT(MaskLeaks(quick, 4, /*winograd=*/false), ::testing::Each(false));
  EXPECT_THAT(MaskLeaks(gpu_, 4, /*winograd=*/true), ::testing::Each(false));
}

TEST_F(GpuConvolution, TheLayersOfRealNetsAreExactOnWholeNumbers) {
  const auto rows = sim_ != nullptr ? SmallNetConvolutions(1) : FullSizeConvolutions();
  for (const size_t workspace : {0, sim_ != nullptr ? 1 << 17 : 1 << 22}) {
    const Device gpu = Runtime({.gpu_convolution_workspace = workspace}).gpu();
    for (const ConvolutionCase& row : rows) ExpectExact(gpu, row);
  }
}

TEST_F(GpuConvolution, TheBitsRepeat) {
  for (const ConvolutionCase& row : sim_ != nullptr ? OddConvolutions() : FullSizeConvolutions()) {
    SCOPED_TRACE(row.name);
    ExpectAlike(AllPasses(gpu_, row), AllPasses(Runtime().gpu(), row), 0);
  }
}

TEST_F(GpuConvolution, ProductsServeWhateverCudnnOffers) {
  if (sim_ == nullptr) GTEST_SKIP() << "Only the simulator can be made to refuse";
  for (const DnnAlgorithms offer : {DnnAlgorithms::kNone, DnnAlgorithms::kRacy,
                                    DnnAlgorithms::kGreedy, DnnAlgorithms::kRefusing}) {
    EXPECT_EQ(sim_->Calls("cudnnConvolutionForward"), 0);
    sim_->SetDnnAlgorithms(offer);
    const Device gpu = Runtime().gpu();
    for (const ConvolutionCase& row : OddConvolutions()) ExpectExact(gpu, row);
  }
  EXPECT_GT(sim_->Calls("cudnnConvolutionForward"), 0);
}

TEST_F(GpuConvolution, ProductsTakePiecesThatFitAnyWorkspace) {
  if (sim_ != nullptr) sim_->SetDnnAlgorithms(DnnAlgorithms::kNone);
  const Device gpu = Runtime({.gpu_convolution_workspace = 1}).gpu();
  for (const ConvolutionCase& row : OddConvolutions()) {
    for (const DType dtype : {DType::kFloat32, DType::kFloat64, DType::kBFloat16}) {
      ExpectExact(gpu, row, dtype);
    }
  }
  // One patch is larger than the least workspace.
  EXPECT_EQ(Values(Convolve(Ones(gpu, {1, 2, 5003}), Ones(gpu, {2, 2, 5000}))), Floats(8, 10000));
}

TEST_F(GpuConvolution, ARefusedAlgorithmGivesWayToTheNextForGood) {
  if (sim_ == nullptr) GTEST_SKIP() << "Only the simulator can be made to refuse";
  const auto convolve = [&] {
    return Values(Convolve(Ones(gpu_, {1, 1, 3}), Ones(gpu_, {1, 1, 2})));
  };
  sim_->FailCall("cudnnConvolutionForward", 1, CUDNN_STATUS_NOT_SUPPORTED);
  EXPECT_EQ(convolve(), Floats(2, 2));
  EXPECT_EQ(sim_->Calls("cudnnConvolutionForward"), 2);
  // The second is now the last, so the products follow it. It then gets another chance.
  sim_->FailCall("cudnnConvolutionForward", 1, CUDNN_STATUS_EXECUTION_FAILED);
  EXPECT_EQ(convolve(), Floats(2, 2));
  EXPECT_EQ(sim_->Calls("cudnnConvolutionForward"), 3);
  EXPECT_EQ(convolve(), Floats(2, 2));
  EXPECT_EQ(sim_->Calls("cudnnConvolutionForward"), 4);
  EXPECT_EQ(sim_->Calls("cudnnGetConvolutionForwardAlgorithm_v7"), 1);
}

TEST_F(GpuConvolution, AShortageChangesNoChoice) {
  if (sim_ == nullptr) GTEST_SKIP() << "Only the simulator can be made to refuse";
  const NDArray x = Ones(gpu_, {1, 1, 3});
  const NDArray weight = Ones(gpu_, {1, 1, 2});
  sim_->FailCall("cudnnConvolutionForward", 1,
                 CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED);
  EXPECT_THROW(Values(Convolve(x, weight)), OutOfMemory);
  EXPECT_EQ(Values(Convolve(x, weight)), Floats(2, 2));
}

TEST_F(GpuConvolution, RacyAlgorithmsNeedTheOption) {
  const Device gpu = Runtime({.gpu_deterministic = false}).gpu();
  const ConvolutionCase row = OddConvolutions()[1];
  const std::vector<NDArray> first = AllPasses(gpu, row);
  ExpectAlike(first, AllPasses(gpu_, row), 1e-4);
  if (sim_ == nullptr) return;
  EXPECT_NE(Values(first[2]), Values(AllPasses(gpu, row)[2]));
}

TEST_F(GpuConvolution, WhereAnOperandLiesChangesNoBit) {
  const NDArray images = RandomUniform(gpu_, {5, 1, 3, 3}, -1, 1);
  const NDArray weight = RandomUniform(gpu_, {4, 1, 2, 2}, -1, 1);
  const NDArray slice = Slice(images, 0, 1, 5);
  EXPECT_EQ(Values(Convolve(slice, weight)), Values(Convolve(slice.Clone(), weight)));
  // No slice of a batch lies like this, so the workspace has no room for a copy.
  const NDArray shifted = Reshape(Slice(Reshape(images, {-1}), 0, 1, 33), {2, 1, 4, 4});
  EXPECT_TRUE(IsCloseTo(Convolve(shifted, weight), Convolve(shifted.Clone(), weight), 1e-6, 0));
}

// Sums of whole numbers below 256 are exact in bfloat16, and larger ones in a weight's gradient.
TEST_F(GpuConvolution, AutocastKeepsOperandsNarrowAndGradientsWide) {
  const Autocast autocast(DType::kBFloat16);
  for (const ConvolutionCase& row : OddConvolutions()) ExpectExact(gpu_, row);

  // The workspace has no room for a copy of the images, which take a MiB.
  const Device dry = Runtime({.dry_run = true, .gpu_convolution_workspace = 1}).gpu();
  const NDArray images = Permute(Full(dry, {64, 32, 32, 8}, 1, DType::kBFloat16), {0, 3, 1, 2});
  const NDArray result = Convolve(images, Ones(dry, {8, 8, 3, 3}));
  EXPECT_LT(dry.memory().peak_bytes - dry.memory().live_bytes, 64 << 10);

  NDArray weight = Full(gpu_, {8, 8, 1, 1}, 1 + 0x1p-12);
  weight.AttachGrad();
  const Record record;
  const NDArray y = Convolve(Ones(gpu_, {1, 8, 1, 257}), weight);
  y.Backward(Ones(gpu_, y.shape()));
  EXPECT_THAT(Values(y), ::testing::Each(8));
  EXPECT_THAT(Values(weight.grad()), ::testing::Each(257));
}

using CudnnProbe = CudaTest;

// Prints what only a card can tell. `math` is a cudnnMathType_t.
TEST_F(CudnnProbe, RanksAlgorithmsForRealNets) {
  Runtime dry({.dry_run = true});
  for (const std::string precision : {"float32", "tf32", "bfloat16"}) {
    internal::CudnnConvolution cudnn(stream(), precision == "tf32", /*deterministic=*/true);
    const auto operand = [&](const Shape& shape) {
      return internal::TensorView{internal::WithChannelsLast(
          precision == "bfloat16" ? DType::kBFloat16 : DType::kFloat32, shape)};
    };
    for (const auto& [name, x, weight, options] : FullSizeConvolutions()) {
      const Shape y = Convolve(Ones(dry.gpu(), x), Ones(dry.gpu(), weight), options).shape();
      const internal::ConvolutionAxis axis{
          x[2], y[2], weight[2], options.stride.width, options.padding.width, 1};
      for (const auto& [pass, pass_name] : {std::pair(ConvolutionPass::kForward, "forward"),
                                            std::pair(ConvolutionPass::kInputGradient, "dx"),
                                            std::pair(ConvolutionPass::kWeightGradient, "dw")}) {
        const internal::Convolution conv{
            pass, operand(x), operand(weight), operand(y), nullptr, axis, axis, 1};
        const auto ranking = cudnn.Rank(conv);
        // Cards before Ampere have no bfloat16.
        EXPECT_TRUE(!ranking.empty() || precision == "bfloat16") << name << ", " << pass_name;
        if (sim_ != nullptr) continue;
        std::cout << name << ", " << precision << ", " << pass_name << ", allowed "
                  << internal::FormatBytes(internal::GpuConvolutionPlan(conv).ScratchBytes({}));
        for (const auto& [algorithm, math, deterministic, transforms, bytes] : ranking) {
          std::cout << " | algorithm " << algorithm << ", math " << math << ", "
                    << internal::FormatBytes(bytes) << (deterministic ? "" : ", racy")
                    << (transforms ? ", transforms" : "");
        }
        std::cout << '\n';
      }
    }
  }
}

}  // namespace
}  // namespace tally::testing
