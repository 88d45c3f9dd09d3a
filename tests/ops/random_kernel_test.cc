#include <cmath>
#include <cstdint>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tally/backend/philox.h"
#include "tally/tally.h"
#include "tests/support/simd_targets.h"

namespace tally::internal {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;

// The known answers that Philox's authors publish with Random123.
TEST(PhiloxTest, GivesThePublishedAnswers) {
  EXPECT_THAT(Philox({0, 0}, 0).words, ElementsAre(0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8));
  EXPECT_THAT(Philox({UINT64_MAX, UINT64_MAX}, UINT64_MAX).words,
              ElementsAre(0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd));
  EXPECT_THAT(Philox({0x299f31d0a4093822, 0x0370734413198a2e}, 0x85a308d3243f6a88).words,
              ElementsAre(0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1));
}

class RandomKernelTest : public testing::EachSimdTarget {
 protected:
  static constexpr uint64_t kSeed = 0x0123456789abcdef;
  static constexpr int64_t kSize = 40001;  // Several parallel ranges, and a tail.

  static uint32_t Word(uint64_t call, int64_t i) {
    return Philox({kSeed, call}, i / 4).words[i % 4];
  }

  static double Moment(const NDArray& x, double centre, int order) {
    double sum = 0;
    for (const double value : x.ToVector<double>()) sum += std::pow(value - centre, order);
    return sum / kSize;
  }

  Runtime runtime_{{.threads = 2, .seed = kSeed}};
  Device cpu_ = runtime_.cpu();
};

TEST_P(RandomKernelTest, UniformValuesAreTheScalarGeneratorsWords) {
  uint64_t call = 0;
  for (const int64_t size : {int64_t{3}, kSize}) {
    const std::vector<double> values = RandomUniform(cpu_, {size}).ToVector<double>();
    for (int64_t i = 0; i < size; ++i) ASSERT_EQ(values[i], (Word(call, i) >> 8) * 0x1p-24) << i;
    ++call;
  }
}

TEST_P(RandomKernelTest, UniformValuesNeverRoundUpToHigh) {
  EXPECT_THAT(RandomUniform(cpu_, {99}, 1, 1 + 0x1p-23).ToVector<float>(), Each(1));
}

TEST_P(RandomKernelTest, NormalValuesTransformPairsOfWords) {
  const std::vector<double> values = RandomNormal(cpu_, {kSize}).ToVector<double>();
  for (int64_t i = 0; i < kSize; ++i) {
    const auto fraction = static_cast<float>(Word(0, i & ~1) >> 1) * 0x1p-31F + 0x1p-32F;
    const double radius = std::sqrt(-2 * std::log(double{fraction}));
    const double angle = 2 * std::acos(-1) * (Word(0, i | 1) >> 8) * 0x1p-24;
    ASSERT_NEAR(values[i], radius * (i % 2 == 0 ? std::cos(angle) : std::sin(angle)), 5e-6) << i;
  }
}

// Each tolerance is about four standard errors.
TEST_P(RandomKernelTest, DistributionsHaveTheirMoments) {
  const NDArray uniform = RandomUniform(cpu_, {kSize}, -1, 5);
  EXPECT_NEAR(Moment(uniform, 0, 1), 2, 0.035);
  EXPECT_NEAR(Moment(uniform, 2, 2), 3, 0.055);

  const NDArray normal = RandomNormal(cpu_, {kSize}, 3, 2);
  EXPECT_NEAR(Moment(normal, 0, 1), 3, 0.04);
  EXPECT_NEAR(Moment(normal, 3, 2), 4, 0.12);
  EXPECT_NEAR(Moment(normal, 3, 4), 48, 3.2);

  const NDArray die = RandomInt(cpu_, {kSize}, -2, 4);
  EXPECT_NEAR(Moment(die, 0, 1), 0.5, 0.035);
  EXPECT_NEAR(Moment(die, 0.5, 2), 35.0 / 12, 0.05);

  const NDArray widest = RandomInt(cpu_, {kSize}, INT64_MIN, INT64_MAX);
  EXPECT_NEAR(Moment(widest, 0, 2) * 0x1p-126, 1.0 / 3, 0.006);
}

TEST_P(RandomKernelTest, DropoutComparesEachWordWithTheRate) {
  const Record training;
  uint64_t call = 0;
  for (const DType dtype : {DType::kFloat32, DType::kFloat64}) {
    const std::vector<double> y =
        ApplyDropout(Full(cpu_, {kSize}, 3, dtype), 0.75).ToVector<double>();
    for (int64_t i = 0; i < kSize; ++i) ASSERT_EQ(y[i], Word(call, i) < 0xc0000000 ? 0 : 12) << i;
    ++call;
  }
  EXPECT_THAT(ApplyDropout(Ones(cpu_, {99}), 1).ToVector<float>(), Each(0));
}

INSTANTIATE_TEST_SUITE_P(Simd, RandomKernelTest, testing::SimdTargets(), testing::SimdTargetName);

}  // namespace
}  // namespace tally::internal
