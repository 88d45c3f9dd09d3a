// bfloat16 arrays: their values, the types of results, and calls that are widened in parts.

#include <algorithm>
#include <array>
#include <bit>
#include <cfloat>
#include <cmath>
#include <cstdint>
#include <functional>
#include <random>

#include "tally/base/message.h"
#include "tally/ndarray/runtime_state.h"
#include "tests/support/close.h"
#include "tests/support/runtime_test.h"
#include "tests/support/simd_targets.h"

namespace tally::testing {
namespace {

using ::testing::ElementsAre;

NDArray Narrow(const NDArray& x) { return Cast(x, DType::kBFloat16); }
NDArray Wide(const NDArray& x) { return Cast(x, DType::kFloat32); }

using BFloat16OnTarget = EachSimdTarget;

TEST_P(BFloat16OnTarget, VectorsRoundAsOneElementDoes) {
  std::vector<uint32_t> bits = {0x7F800001, 0xFFFFFFFF, 0x7F7FFFFF, 0xFF800000,
                                0x3F808000, 0x3F818000, 0x00018000, 0x80000000};
  for (std::mt19937 random(1); bits.size() < 1003;) bits.push_back(random());
  Runtime runtime({.threads = 1});
  const auto there_and_back = [](const NDArray& array) { return Wide(Narrow(array)); };
  // A run without NaN or overflow takes a quicker way.
  for (const uint32_t mask : {0xFFFFFFFF, 0xBFFFFFFF}) {
    Floats values(bits.size());
    std::ranges::transform(bits, values.begin(),
                           [&](uint32_t b) { return std::bit_cast<float>(b & mask); });
    const NDArray x = FromVector(runtime.cpu(), values, {std::ssize(values)});
    for (const NDArray& result : {there_and_back(x), Capture(there_and_back)(x)}) {
      const Floats rounded = Values(result);
      for (size_t i = 0; i < values.size(); ++i) {
        ASSERT_EQ(std::bit_cast<uint32_t>(rounded[i]),
                  uint32_t{internal::BFloat16(values[i]).bits} << 16)
            << std::hex << bits[i];
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Simd, BFloat16OnTarget, SimdTargets(), SimdTargetName);

using BFloat16Arrays = RuntimeTest;

TEST_F(BFloat16Arrays, AreMadeReadAndPrinted) {
  const NDArray x = Narrow(Vector({1, 257, 259, -0.1F}));
  EXPECT_THAT(Values(x), ElementsAre(1, 256, 260, -0.10009765625));
  EXPECT_THAT(Values(Cast(x, DType::kInt32)), ElementsAre(1, 256, 260, 0));
  EXPECT_THROW_WITH(x.ToVector<int32_t>(), InvalidArgument, "holds bfloat16");
  EXPECT_EQ(internal::Message(Slice(x, 0, 0, 2)), "[1, 256] bfloat16 [2] on cpu");
  EXPECT_EQ(Full(cpu_, {}, 257, DType::kBFloat16).Item<double>(), 256);
  const NDArray ramp = Linspace(cpu_, 0, 514, 3, DType::kBFloat16);
  const NDArray hot = OneHot(Cast(Vector({1}), DType::kInt64), 2, DType::kBFloat16);
  EXPECT_THAT(Values(ramp), ElementsAre(0, 256, 512));
  EXPECT_THAT(Values(hot), ElementsAre(0, 1));
  EXPECT_THAT((std::array{ramp.dtype(), hot.dtype(), ZerosLike(x).dtype()}),
              ::testing::Each(DType::kBFloat16));
  EXPECT_THAT(Values(Equal(x, -0.1)), ElementsAre(0, 0, 0, 1));
}

TEST_F(BFloat16Arrays, PromoteAsInPyTorch) {
  const NDArray wide = Vector({1, 257});
  NDArray narrow = Narrow(Vector({1, 2}));
  for (const NDArray& result : {narrow * 2, narrow + narrow, narrow * Sum(wide), Sum(narrow),
                                Softmax(narrow), ApplyLayerNorm(narrow, wide, wide)}) {
    EXPECT_EQ(result.dtype(), DType::kBFloat16) << result.name();
  }
  for (const NDArray& result :
       {narrow + wide, Sum(narrow) * wide, Where(wide > 1, narrow, wide), Concat({narrow, wide}, 0),
        MeanSquaredError(narrow, narrow), ApplyLayerNorm(wide, narrow, narrow)}) {
    EXPECT_EQ(result.dtype(), DType::kFloat32) << result.name();
  }
  EXPECT_THAT(Values(narrow + wide), ElementsAre(2, 259));
  EXPECT_THAT(Values(Concat({narrow, wide}, 0)), ElementsAre(1, 2, 1, 257));
  EXPECT_THROW_WITH(narrow + Cast(wide, DType::kFloat64), InvalidArgument, "bfloat16 and float64");

  narrow += wide;
  EXPECT_THAT(Values(narrow), ElementsAre(2, 260));
  SetRows(narrow, Cast(Vector({1, 0}), DType::kInt64), wide);
  EXPECT_THAT(Values(narrow), ElementsAre(256, 1));
  narrow.CopyFrom(wide);
  EXPECT_THAT(Values(narrow), ElementsAre(1, 256));
}

TEST_F(BFloat16Arrays, NumbersStayFiniteAndThoseOfAPowerAreNotRounded) {
  const NDArray x = Narrow(Vector({1, 0x1p60}));
  EXPECT_THAT(Values(Softmax(Where(x < 0, x, -FLT_MAX))), ElementsAre(0.5, 0.5));
  EXPECT_THAT(Values(Where(x < 0, x, -INFINITY)), ::testing::Each(-INFINITY));
  const NDArray root = Pow(x, 1.0 / 3);
  EXPECT_EQ(root.dtype(), DType::kBFloat16);
  EXPECT_THAT(Values(root), ElementsAre(1, 0x1p20));
  EXPECT_THAT(Values(Pow(1.001, Narrow(Vector({1024})))), ElementsAre(2.78125));
}

TEST_F(BFloat16Arrays, TabulatedFormulasAreFloat32RoundedForEveryValue) {
  Floats all((1 << 16) + 3);
  for (uint32_t i = 0; i < all.size(); ++i) all[i] = std::bit_cast<float>((i + 0x3F80) << 16);
  const NDArray values = FromVector(cpu_, all, {std::ssize(all)});
  const NDArray head = Narrow(RandomNormal(cpu_, values.shape()));
  for (const auto function : {Gelu, GeluTanh}) {
    const auto run = [&](DType dtype) {
      NDArray x = Cast(values, dtype);
      x.AttachGrad();
      const Record record;
      const NDArray y = Narrow(function(x, {}));
      y.Backward(head);
      return Concat({y, Narrow(x.grad())}, 0);
    };
    EXPECT_TRUE(IsCloseTo(run(DType::kBFloat16), run(DType::kFloat32), 0, 0));
  }
}

TEST_F(BFloat16Arrays, GradientsOfAnyOrderHaveTheirArraysTypes) {
  NDArray narrow = Narrow(Vector({1, 2}));
  narrow.AttachGrad();
  const NDArray wide = Leaf({3, 257});
  const Record record;
  const NDArray loss = Sum(narrow * narrow * wide + narrow);
  const std::vector<NDArray> first = Grad(loss, {narrow, wide});
  EXPECT_EQ(first[0].dtype(), DType::kBFloat16);
  EXPECT_EQ(first[1].dtype(), DType::kFloat32);
  EXPECT_THAT(Values(first[1]), ElementsAre(1, 4));
  Sum(first[0]).Backward();
  EXPECT_THAT(Values(narrow.grad()), ElementsAre(6, 512));
  EXPECT_THAT(Values(wide.grad()), ElementsAre(2, 4));
}

// Each that is widened is large enough to be cut, in uneven parts.
TEST_F(BFloat16Arrays, LargeCallsHaveTheBitsOfFloat32Rounded) {
  const NDArray labels = RandomInt(cpu_, {701}, 0, 601);
  NDArray scale = Wide(Narrow(RandomNormal(cpu_, {601})));
  scale.AttachGrad();
  const std::vector<std::function<NDArray(const NDArray&)>> calls = {
      [&](const NDArray& x) { return CrossEntropy(x, labels); },
      [&](const NDArray& x) { return ApplyLayerNorm(x, scale, scale); },
      [&](const NDArray& x) { return ApplyLayerNorm(x, Narrow(scale.Detach()), scale); },
      [&](const NDArray& x) { return Sum(x, 0); },
      [&](const NDArray& x) { return Sum(x, 1); },
      [&](const NDArray& x) { return ApplyDropout(x, 0.5); },
      [&](const NDArray& x) { return MaxPool(Reshape(x, {701, 1, 601}), 2); }};
  const NDArray values = Narrow(RandomNormal(cpu_, {701, 601}));
  for (size_t i = 0; i < calls.size(); ++i) {
    const auto run = [&](DType dtype) {
      internal::StateOf(cpu_).runtime.random.Seed(1);
      NDArray x = Cast(values, dtype);
      x.AttachGrad();
      const Record record;
      const NDArray y = calls[i](x);
      y.Backward();
      return std::array{Values(i == 0 ? y : Narrow(y)), Values(Narrow(x.grad())),
                        Values(scale.grad())};
    };
    const auto expected = run(DType::kFloat32);
    EXPECT_TRUE(run(DType::kBFloat16) == expected) << "call " << i;
  }
}

// Short rows are widened on the threads' stacks, and long ones in the workspace.
TEST_F(BFloat16Arrays, ALossInPartsHasTheBitsAndTheFirstErrorOfTheWhole) {
  for (const Shape& shape : {Shape{701, 601}, Shape{11, 40000}}) {
    const int64_t rows = shape[0];
    const NDArray logits = Narrow(RandomNormal(cpu_, shape));
    const NDArray labels = Full(cpu_, {rows}, 0, DType::kInt64);
    EXPECT_EQ(Values(CrossEntropy(logits, labels)), Values(CrossEntropy(Wide(logits), labels)));
    EXPECT_TRUE(Values(Softmax(logits)) == Values(Narrow(Softmax(Wide(logits)))));
    Slice(labels, 0, rows / 2, rows) += 50000;
    EXPECT_THROW_WITH(Values(CrossEntropy(logits, labels)), InvalidArgument,
                      internal::Message("row ", rows / 2, " has label 50000"));
    EXPECT_THROW(runtime_.WaitAll(), InvalidArgument);
  }
}

TEST_F(BFloat16Arrays, ShortRowsAreWidenedWithoutAWorkspace) {
  const NDArray x = Full(cpu_, {512, 1024}, 1, DType::kBFloat16);
  const MemoryScope scope(cpu_);
  Softmax(x);
  EXPECT_EQ(scope.peak_bytes(), 512 * 1024 * 2);
}

TEST(BFloat16Loss, NeedsLittleMoreThanHalfTheMemory) {
  const auto peak = [](DType dtype) {
    Runtime runtime({.dry_run = true});
    NDArray logits = Full(runtime.cpu(), {512, 50257}, 0, dtype);
    logits.AttachGrad();
    const Record record;
    CrossEntropy(logits, Full(runtime.cpu(), {512}, 0, DType::kInt64)).Backward();
    return static_cast<double>(runtime.cpu().memory().peak_bytes);
  };
  EXPECT_LT(peak(DType::kBFloat16), 0.55 * peak(DType::kFloat32));
}

}  // namespace
}  // namespace tally::testing
