// The table checks float64 against the definition. Here float32, whose kernels and their division
// vary with the shape, is checked against float64.

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>
#include <random>

#include "tally/backend/cpu/convolution/convolve.h"
#include "tally/backend/cpu/convolution/image_bands.h"
#include "tally/imperative/invoke.h"
#include "tally/ndarray/runtime_state.h"
#include "tally/ops/convolution/convolution_op.h"
#include "tests/ops/guarded_backend.h"
#include "tests/support/masked_convolution.h"
#include "tests/support/runtime_test.h"
#include "tests/support/simd_targets.h"

namespace tally::testing {
namespace {

struct ConvolutionTrial {
  int64_t batch, group_inputs, group_outputs;
  Size2d image, kernel;
  ConvolutionOptions options;
  bool channels_last = true;
};

std::string TrialText(const ConvolutionTrial& t) {
  return internal::Message(Shape{t.batch, t.group_inputs, t.group_outputs, t.image.height,
                                 t.image.width, t.kernel.height, t.kernel.width},
                           ", ", internal::AttributesOf(t.options),
                           t.channels_last ? ", channels last" : "");
}

// Values that bfloat16 can hold, if `rounded`.
NDArray DrawOperand(Runtime& runtime, const Shape& shape, DType dtype, bool rounded) {
  const NDArray values = RandomUniform(runtime.cpu(), shape, -1, 1);
  return Cast(rounded ? Cast(values, DType::kBFloat16) : values, dtype);
}

NDArray DrawImages(Runtime& runtime, const ConvolutionTrial& t, const Shape& s, DType dtype,
                   bool rounded) {
  if (!t.channels_last) return DrawOperand(runtime, s, dtype, rounded);
  return Permute(DrawOperand(runtime, {s[0], s[2], s[3], s[1]}, dtype, rounded), {0, 3, 1, 2});
}

struct OperandTypes {
  DType images;
  DType parameters = images;
  bool rounded_images = false;
  bool rounded_weight = false;
};

// The input, the weight and the bias.
std::vector<NDArray> DrawOperands(Runtime& runtime, const ConvolutionTrial& t,
                                  const OperandTypes& types) {
  runtime.Seed(1);
  const int64_t outputs = t.group_outputs * t.options.groups;
  const Shape x = {t.batch, t.group_inputs * t.options.groups, t.image.height, t.image.width};
  const Shape weight = {outputs, t.group_inputs, t.kernel.height, t.kernel.width};
  return {DrawImages(runtime, t, x, types.images, types.rounded_images),
          DrawOperand(runtime, weight, types.parameters, types.rounded_weight),
          DrawOperand(runtime, {outputs}, types.parameters, /*rounded=*/true)};
}

// The result, then the gradients of the input, the weight and the bias.
std::vector<Floats> ConvolveAndDifferentiate(Runtime& runtime, const ConvolutionTrial& t,
                                             const OperandTypes& types) {
  std::vector<NDArray> leaves = DrawOperands(runtime, t, types);
  for (NDArray& leaf : leaves) leaf.AttachGrad();
  const Record record;
  const NDArray y = Convolve(leaves[0], leaves[1], leaves[2], t.options);
  y.Backward(DrawImages(runtime, t, y.shape(), types.images, types.rounded_images));
  std::vector<Floats> results;
  for (const NDArray& result : {y, leaves[0].grad(), leaves[1].grad(), leaves[2].grad()}) {
    results.push_back(Values(Cast(result, DType::kFloat32)));
  }
  return results;
}

Runtime GuardedRuntime() {
  return Runtime({.threads = 1}, {.wrap_backend = [](std::unique_ptr<internal::Backend> inner) {
                   return std::make_unique<GuardedBackend>(std::move(inner));
                 }});
}

bool AreWithin(const Floats& got, const Floats& want, float relative) {
  return std::ranges::equal(got, want, [=](float a, float b) {
    return std::abs(a - b) <= 2e-4F * (1 + std::abs(b)) + relative * std::abs(b);
  });
}

void ExpectFloat32Agrees(const ConvolutionTrial& trial) {
  SCOPED_TRACE(TrialText(trial));
  Runtime guarded = GuardedRuntime();
  const std::vector<Floats> got = ConvolveAndDifferentiate(guarded, trial, {DType::kFloat32});
  const std::vector<Floats> want = ConvolveAndDifferentiate(guarded, trial, {DType::kFloat64});
  for (size_t i = 0; i < want.size(); ++i) {
    EXPECT_TRUE(AreWithin(got[i], want[i], 0)) << "result " << i;
  }
}

// A float32 weight is rounded as it is read, and each bfloat16 result is rounded once.
void ExpectBFloat16Agrees(const ConvolutionTrial& trial) {
  using enum DType;
  SCOPED_TRACE(TrialText(trial));
  Runtime guarded = GuardedRuntime();
  const std::vector<Floats> want = ConvolveAndDifferentiate(
      guarded, trial, {.images = kFloat32, .rounded_images = true, .rounded_weight = true});
  for (const OperandTypes& types :
       {OperandTypes{kBFloat16, kFloat32}, OperandTypes{kBFloat16, kBFloat16},
        OperandTypes{.images = kFloat32, .parameters = kBFloat16, .rounded_images = true}}) {
    const std::vector<Floats> got = ConvolveAndDifferentiate(guarded, trial, types);
    for (size_t i = 0; i < want.size(); ++i) {
      const bool rounded = (i < 2 ? types.images : types.parameters) == kBFloat16;
      EXPECT_TRUE(AreWithin(got[i], want[i], rounded ? 0x1p-8F : 0))
          << "result " << i << " of " << types.images << " by " << types.parameters;
    }
  }
}

ConvolutionTrial DrawTrial(unsigned seed) {
  std::mt19937 random(seed);
  const auto among = [&](std::initializer_list<int64_t> choices) {
    return choices.begin()[random() % choices.size()];
  };
  const auto pair = [&](std::initializer_list<int64_t> choices) {
    return Size2d{among(choices), among(choices)};
  };
  ConvolutionTrial t{among({1, 2, 5}),
                     among({1, 3, 6, 17}),
                     among({1, 6, 9, 16, 20, 33}),
                     pair({1, 2, 5, 8}),
                     pair({1, 2, 3}),
                     {pair({1, 1, 2, 3}), pair({0, 0, 1, 3}), pair({1, 1, 1, 2}), among({1, 1, 2})},
                     seed % 4 != 3};
  if (seed % 4 == 0) {
    t.group_inputs = among({16, 32});
    t.group_outputs = among({16, 48});
  } else if (seed % 4 == 1) {
    t.group_inputs = t.group_outputs = 1;
    t.options.groups = among({2, 8, 19, 32});
  }
  for (const auto along : {&Size2d::height, &Size2d::width}) {
    const int64_t reach = (t.kernel.*along - 1) * t.options.dilation.*along;
    t.image.*along += std::max<int64_t>(reach - 2 * t.options.padding.*along, 0);
  }
  return t;
}

// Large enough for several slices, the last of them shorter.
std::vector<ConvolutionTrial> DividedTrials() {
  return {{1, 5, 7, {61, 47}, {4, 3}, {.padding = 2}},
          {1, 16, 20, {67, 55}, 3, {.stride = 2, .padding = 1, .dilation = {2, 1}}},
          {7, 16, 16, 10, 3, {.padding = 1}},
          {7, 16, 16, 10, {3, 2}, {.padding = 1}},
          {1, 13, 83, {25, 26}, 3, {.padding = 1}},
          {1, 35, 21, 12, 5, {}},
          {1, 70, 99, 8, 3, {.padding = 1}},
          {2, 12, 99, {13, 14}, 3, {.padding = 1}},
          {2, 16, 144, 9, 3, {.stride = 2, .padding = 1}},
          {8, 12, 129, 6, 3, {.padding = 1}},
          {1, 9, 400, 5, 3, {.stride = 2}},
          {3, 3, 9, {40, 33}, 3, {.padding = 1}, /*channels_last=*/false},
          {2, 19, 3, {21, 30}, {3, 4}, {.padding = {1, 5}, .dilation = {1, 2}}},
          {1, 5, 3, {1, 9001}, {1, 9}, {.padding = {0, 11}}},
          {1, 30, 7, {2, 1201}, {2, 3}, {.stride = {1, 5}, .padding = 1, .groups = 2}},
          {1, 40, 17, {1, 1501}, {1, 2}, {.padding = {0, 3}, .dilation = 90}},
          {11, 1, 1, 23, 3, {.padding = 1, .groups = 24}}};
}

using ConvolutionOnTarget = EachSimdTarget;

TEST_P(ConvolutionOnTarget, Float32MatchesFloat64ForRandomShapes) {
  for (unsigned seed = 0; seed < 80; ++seed) ExpectFloat32Agrees(DrawTrial(seed));
}

TEST_P(ConvolutionOnTarget, WithoutWinogradNothingLeaksThroughAMask) {
  Runtime runtime({.threads = 1});
  for (const int64_t channels : {13, 16}) {  // For the direct kernels, and for oneDNN.
    EXPECT_THAT(MaskLeaks(runtime.cpu(), channels, /*winograd=*/false), ::testing::Each(false));
  }
  EXPECT_THAT(MaskLeaks(runtime.cpu(), 16, /*winograd=*/true), ::testing::Contains(true));
}

TEST_P(ConvolutionOnTarget, WinogradMatchesFloat64AtEveryKindOfEdge) {
  for (const ConvolutionTrial& trial :
       {ConvolutionTrial{2, 16, 32, {6, 8}, 3, {.padding = 1}},
        ConvolutionTrial{3, 13, 19, {7, 9}, 3, {}},
        ConvolutionTrial{1, 25, 12, {4, 5}, 3, {.padding = {3, 2}}},
        // These have tiles of 4 x 4.
        ConvolutionTrial{3, 33, 12, 8, 3, {.padding = 1}},
        ConvolutionTrial{1, 13, 17, {9, 61}, 3, {}},
        ConvolutionTrial{1, 12, 35, {4, 5}, 3, {.padding = {7, 6}}}}) {
    ExpectFloat32Agrees(trial);
    ExpectBFloat16Agrees(trial);
  }
}

TEST_P(ConvolutionOnTarget, BFloat16MatchesFloat32ForRandomShapes) {
  for (unsigned seed = 0; seed < 16; ++seed) ExpectBFloat16Agrees(DrawTrial(seed));
}

INSTANTIATE_TEST_SUITE_P(Simd, ConvolutionOnTarget, SimdTargets(), SimdTargetName);

TEST(Convolution, DividedWorkIsRightAndEqualOnAnySchedule) {
  Runtime serial({.threads = 1});
  Runtime threaded({.threads = 3});
  Runtime crowded({.threads = 9});
  Runtime shuffled({}, {.executor = internal::MakeShuffledExecutor(5)});
  for (const ConvolutionTrial& trial : DividedTrials()) {
    ExpectFloat32Agrees(trial);
    ExpectBFloat16Agrees(trial);
    const std::vector<Floats> expected = ConvolveAndDifferentiate(serial, trial, {DType::kFloat32});
    for (Runtime* runtime : {&threaded, &crowded, &shuffled}) {
      EXPECT_TRUE(ConvolveAndDifferentiate(*runtime, trial, {DType::kFloat32}) == expected)
          << TrialText(trial);
    }
  }
}

TEST(Convolution, EveryKernelFinishesEachPixelOnce) {
  Runtime runtime({.threads = 3});
  for (const ConvolutionTrial& trial : DividedTrials()) {
    for (const DType dtype : {DType::kFloat32, DType::kBFloat16}) {
      if (dtype == DType::kBFloat16 && trial.group_inputs == 1) continue;  // It is widened.
      SCOPED_TRACE(internal::Message(TrialText(trial), ", ", dtype));
      const std::vector<NDArray> operands = DrawOperands(runtime, trial, {dtype, DType::kFloat32});
      const NDArray& weight = operands[1];
      const NDArray& bias = operands[2];
      const auto forward = [&](const NDArray& x) {
        const NDArray y = Convolve(x, weight, bias, trial.options);
        return Tanh(ApplyBatchNorm(y, bias, bias, bias, bias, {.epsilon = 9}) / 4);
      };
      const auto backward = [&](const NDArray& y) {
        const internal::ConvolutionInputGradientOp op(trial.options, operands[0].shape());
        return internal::Apply(op, {}, y, weight) / 4;
      };
      const auto expect_fused = [](const auto& function, const NDArray& input, const char* name) {
        const auto captured = Capture(function);
        EXPECT_TRUE(Values(captured(input)) == Values(function(input))) << name;
        EXPECT_THAT(captured.GraphText(), ::testing::HasSubstr(name));
      };
      expect_fused(forward, operands[0], "convolution+batch_norm+divide_scalar+tanh");
      expect_fused(backward, forward(operands[0]), "convolution_input_gradient+divide_scalar");
    }
  }
}

using Pass = internal::Convolution::Pass;

// A float32 call without data, whose padding keeps the size of its square images.
internal::Convolution PlannedCall(Pass pass, int64_t batch, int64_t inputs, int64_t outputs,
                                  int64_t size, int64_t kernel = 3) {
  const internal::ConvolutionAxis axis{size, size, kernel, 1, kernel / 2, 1};
  return {pass,
          {internal::WithChannelsLast(DType::kFloat32, {batch, inputs, size, size})},
          {internal::TensorSpec::RowMajor(DType::kFloat32, {outputs, inputs, kernel, kernel})},
          {internal::WithChannelsLast(DType::kFloat32, {batch, outputs, size, size})},
          nullptr,
          axis,
          axis,
          1};
}

// Notes how many tasks each loop has, and runs none of them.
struct TaskCounter final : internal::Executor {
  void Submit(internal::Job& /*job*/) override { ADD_FAILURE(); }
  void Wait(absl::FunctionRef<void(internal::Waker&)> /*arm*/) override { ADD_FAILURE(); }
  void ParallelFor(int64_t count, absl::FunctionRef<void(int64_t)> /*body*/) override {
    counts.push_back(count);
  }
  int threads() const override { return 256; }
  bool PrefersCaller(int64_t /*cost*/) const override { return false; }

  std::vector<int64_t> counts;
};

// Those of the loop that multiplies: the first for a weight's gradient, and else the last.
int64_t WinogradTasks(internal::Convolution conv) {
  EXPECT_TRUE(internal::SuitsWinograd(conv));
  // A loop of one task runs without the executor, so every array needs memory.
  const size_t bytes = std::max(
      {internal::CpuWorkspaceBytes(conv), conv.x.bytes(), conv.y.bytes(), conv.weight.bytes()});
  const auto operands = std::make_unique_for_overwrite<std::byte[]>(bytes);
  const auto workspace = std::make_unique_for_overwrite<std::byte[]>(bytes);
  conv.x.data = conv.weight.data = conv.y.data = operands.get();
  TaskCounter counter;
  internal::ConvolveOnCpu(conv, {workspace.get(), bytes}, internal::Parallel(counter));
  return counter.counts.at(conv.pass == Pass::kWeightGradient ? 0 : counter.counts.size() - 1);
}

TEST(Convolution, ALargeCallHasTasksForManyThreadsInASmallWorkspace) {
  for (const Pass pass : {Pass::kForward, Pass::kInputGradient, Pass::kWeightGradient}) {
    internal::Convolution conv = PlannedCall(pass, 256, 64, 64, 56);
    EXPECT_GE(WinogradTasks(conv), 120);
    EXPECT_LT(internal::CpuWorkspaceBytes(conv), conv.x.bytes() / 3);
    conv.winograd = false;
    EXPECT_GE(internal::Bands(conv, 1).slices(), 128);
    EXPECT_LT(internal::CpuWorkspaceBytes(conv), conv.x.bytes() / 3);
  }
}

TEST(Convolution, WinogradSharesOutOneSmallImage) {
  EXPECT_EQ(WinogradTasks(PlannedCall(Pass::kForward, 1, 128, 32, 24)), 6);  // Of 6 tiles.
  EXPECT_EQ(WinogradTasks(PlannedCall(Pass::kForward, 1, 128, 32, 14)), 2);  // Of 16 outputs.
  EXPECT_EQ(WinogradTasks(PlannedCall(Pass::kForward, 1, 2048, 96, 16)), 6);
}

TEST(Convolution, ALargeWeightIsNotCopied) {
  for (const internal::Convolution& conv :
       {PlannedCall(Pass::kForward, 1, 1024, 2048, 7, /*kernel=*/1),
        PlannedCall(Pass::kForward, 1, 2048, 96, 16),
        PlannedCall(Pass::kInputGradient, 1, 96, 2048, 16),
        PlannedCall(Pass::kForward, 16, 1024, 1024, 32),
        PlannedCall(Pass::kInputGradient, 20, 1024, 1024, 32)}) {
    EXPECT_LT(internal::CpuWorkspaceBytes(conv), conv.weight.bytes()) << conv.x.shape;
  }
}

TEST(Convolution, ASmallCallHasASmallWorkspace) {
  EXPECT_LT(internal::CpuWorkspaceBytes(PlannedCall(Pass::kWeightGradient, 8, 64, 64, 16)),
            size_t{2} << 20);
}

TEST(Convolution, AnInfiniteGradientReachesOnlyItsOwnPatch) {
  Runtime runtime;
  NDArray x = Ones(runtime.cpu(), {1, 1, 5});
  x.AttachGrad();
  const Record record;
  Convolve(x, Ones(runtime.cpu(), {1, 1, 2}))
      .Backward(FromVector<float>(runtime.cpu(), {INFINITY, 1, 1, 1}, {1, 1, 4}));
  EXPECT_EQ(Values(x.grad()), (Floats{INFINITY, INFINITY, 2, 2, 1}));
}

TEST(Convolution, WinogradKeepsANanToThePixelsThatItReaches) {
  Runtime runtime;
  Floats pixels(size_t{8} * 8 * 16, 1);
  pixels[size_t{3 * 8 + 4} * 16] = NAN;
  const NDArray x = Permute(FromVector<float>(runtime.cpu(), pixels, {1, 8, 8, 16}), {0, 3, 1, 2});
  const Floats y = Values(Convolve(x, Ones(runtime.cpu(), {16, 16, 3, 3}), {.padding = 1}));
  EXPECT_EQ(std::ranges::count_if(y, [](float value) { return std::isnan(value); }), 9 * 16);
}

TEST(Convolution, WorkspaceStaysSmallForLongRowsAndWideDilation) {
  const auto expect_small = [](const Shape& shape, const Shape& weight_shape,
                               const ConvolutionOptions& options) {
    using internal::TensorSpec;
    const TensorSpec x = internal::WithChannelsLast(DType::kFloat32, shape);
    const TensorSpec weight = TensorSpec::RowMajor(DType::kFloat32, weight_shape);
    const auto bytes = [](const internal::Operator& op, const TensorSpec& a, const TensorSpec& b) {
      return op.WorkspaceBytes(std::array{a, b}, {});
    };
    const internal::ConvolutionOp forward(options, false);
    const TensorSpec y = forward.Infer(std::array{x, weight})[0];
    constexpr size_t kMost = size_t{4} << 20;
    EXPECT_LT(bytes(forward, x, weight), kMost);
    EXPECT_LT(bytes(internal::ConvolutionInputGradientOp(options, shape), y, weight), kMost);
    EXPECT_LT(bytes(internal::ConvolutionWeightGradientOp(options, weight_shape, false), x, y),
              kMost);
  };
  expect_small({16, 32, 100000}, {8, 32, 3}, {.padding = 1});
  expect_small({16, 32, 256, 256}, {8, 32, 3, 3}, {.padding = 64, .dilation = 64});
}

// Were it to decline them all, the other tests would pass on the direct kernels.
TEST(Convolution, OneDnnTakesWideChannelsAndLeavesOpenMpAsItWas) {
  const auto get_threads = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "omp_get_max_threads"));
  const auto set_threads =
      reinterpret_cast<void (*)(int)>(dlsym(RTLD_DEFAULT, "omp_set_num_threads"));
  if ((hwy::SupportedTargets() & HWY_AVX2) == 0 || set_threads == nullptr) {
    GTEST_SKIP() << "this needs AVX2, and a oneDNN that is built on OpenMP";
  }
  set_threads(5);
  const auto executor = internal::MakeShuffledExecutor(1);
  const Shape shape = {1, 16, 4, 4};
  for (const Pass pass : {Pass::kForward, Pass::kInputGradient, Pass::kWeightGradient}) {
    std::vector<Floats> data(3, Floats(shape.num_elements(), 1));
    const internal::TensorSpec image = internal::WithChannelsLast(DType::kFloat32, shape);
    const internal::TensorSpec weight =
        internal::TensorSpec::RowMajor(DType::kFloat32, {16, 16, 1, 1});
    const internal::ConvolutionAxis axis{4, 4, 1, 1, 0, 1};
    const internal::Convolution conv{pass,
                                     {image, data[0].data()},
                                     {weight, data[1].data()},
                                     {image, data[2].data()},
                                     nullptr,
                                     axis,
                                     axis,
                                     1};
    std::vector<std::byte> workspace(internal::OneDnnWorkspaceBytes(conv));
    EXPECT_TRUE(internal::TryOneDnn(conv, workspace, internal::Parallel(*executor)));
    EXPECT_THAT(std::span(conv.result().As<float>(), shape.num_elements()), ::testing::Each(16));
    EXPECT_EQ(get_threads(), 5);
  }
}

}  // namespace
}  // namespace tally::testing
