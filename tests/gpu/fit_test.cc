#include "tests/gpu/fixture.h"
#include "tests/support/fitted_nets.h"

namespace tally::testing {
namespace {

using GpuFit = GpuTest;

TEST_F(GpuFit, AgreesWithThePlainStepToRoundingAndWithItsDryRunExactly) {
  int fitted = 0;
  for (int seed = 0; seed < 8; ++seed) {
    SCOPED_TRACE(seed);
    FittedRunOptions options{.on_gpu = true, .bad_label = seed % 3 == 0};
    const FittedRun plain = RunRandomNet(seed, options).value();
    options.budget = plain.memory.peak_bytes * 3 / 4;
    options.keep_gradients = seed < 4;
    const auto real = RunRandomNet(seed, options);
    const auto dry = RunRandomNet(
        seed, {options.budget, options.keep_gradients, /*dry_run=*/true, /*on_gpu=*/true});
    ASSERT_EQ(real.has_value(), dry.has_value());
    if (!real) continue;
    ++fitted;
    EXPECT_THAT(real->values, ::testing::Pointwise(::testing::FloatNear(3e-3), plain.values));
    EXPECT_EQ(real->memory.peak_bytes, dry->memory.peak_bytes);
  }
  EXPECT_GE(fitted, 6);
}

}  // namespace
}  // namespace tally::testing
