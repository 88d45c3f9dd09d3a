#include <cmath>

#include "tests/support/runtime_test.h"

namespace tally::testing {
namespace {

void ExpectRates(const nn::Schedule& schedule, const std::vector<double>& expected) {
  for (int step = 0; step < std::ssize(expected); ++step) {
    EXPECT_NEAR(schedule(step), expected[step], 1e-12) << "at step " << step;
  }
}

TEST(Schedule, FollowsItsFormula) {
  ExpectRates(nn::StepDecay(8, 2, 0.5), {8, 8, 4, 4, 2});
  ExpectRates(nn::LinearDecay(5, 4, 1), {5, 4, 3, 2, 1, 1});
  ExpectRates(nn::CosineDecay(4, 3), {4, 3, 1, 0, 0});
  ExpectRates(nn::Warmup(2, nn::LinearDecay(4, 2)), {2, 4, 4, 2, 0});
  ExpectRates(nn::Warmup(0, nn::LinearDecay(4, 2)), {4, 2, 0});
}

TEST(Schedule, RefusesBadSettings) {
  EXPECT_THROW_WITH(nn::StepDecay(1, 0), InvalidArgument, "the period is 0");
  EXPECT_THROW_WITH(nn::CosineDecay(NAN, 5), InvalidArgument, "the rate is nan");
  EXPECT_THROW_WITH(nn::LinearDecay(1, 5)(-1), InvalidArgument, "the step is -1");
  EXPECT_THROW_WITH(nn::Warmup(1, {}), InvalidArgument, "is empty");
}

}  // namespace
}  // namespace tally::testing
