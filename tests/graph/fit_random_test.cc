// Random nets under ever smaller budgets.

#include "tests/support/fitted_nets.h"

namespace tally::testing {
namespace {

class FitRandomTest : public ::testing::TestWithParam<int> {};

INSTANTIATE_TEST_SUITE_P(Seeds, FitRandomTest, ::testing::Range(0, 24));

TEST_P(FitRandomTest, KeepsItsBudgetAndItsBitsUntilNothingFits) {
  const int seed = GetParam();
  const bool bad_label = seed % 3 == 0;
  const bool keeps = seed % 5 < 3;
  const FittedRun plain = RunRandomNet(seed, {.bad_label = bad_label}).value();
  const size_t peak = plain.memory.peak_bytes;
  int fitted = 0;
  bool has_failed = false;
  for (size_t budget = peak - peak / 8; budget > peak / 6; budget -= budget / 3) {
    SCOPED_TRACE(budget);
    const auto dry = RunRandomNet(seed, {budget, keeps, /*dry_run=*/true});
    ASSERT_FALSE(has_failed && dry) << "a larger budget has failed";
    const auto real =
        RunRandomNet(seed, {.budget = budget, .keep_gradients = keeps, .bad_label = bad_label});
    ASSERT_EQ(real.has_value(), dry.has_value());
    has_failed = !real;
    if (has_failed) continue;
    ASSERT_EQ(real->values, plain.values) << real->text;
    EXPECT_LE(real->memory.peak_reserved_bytes, budget);
    EXPECT_EQ(real->text, dry->text);
    EXPECT_EQ(real->memory.peak_bytes, dry->memory.peak_bytes);
    if (!bad_label) {
      EXPECT_EQ(real->memory, dry->memory);
    }
    ++fitted;
  }
  if (seed % RandomNet::kFamilies != RandomNet::kConvolutional) {
    EXPECT_GT(fitted, 0);
  }
}

}  // namespace
}  // namespace tally::testing
