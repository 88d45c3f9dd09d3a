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

TEST_F(GpuFit, UnderAutocastAgreesWithTheCpuToRoundingAndWithItsDryRunExactly) {
  int fitted = 0;
  for (int seed = 0; seed < RandomNet::kFamilies; ++seed) {
    SCOPED_TRACE(seed);
    FittedRunOptions options{.autocast = DType::kBFloat16};
    const FittedRun on_cpu = RunRandomNet(seed, options).value();
    options.on_gpu = options.dry_run = true;
    options.budget = RunRandomNet(seed, options).value().memory.peak_bytes * 9 / 10;
    const auto dry = RunRandomNet(seed, options);
    if (!dry) continue;
    ++fitted;
    options.dry_run = false;
    const FittedRun real = RunRandomNet(seed, options).value();
    EXPECT_THAT(real.values, ::testing::Pointwise(::testing::FloatNear(0x1p-5), on_cpu.values));
    EXPECT_EQ(real.memory.peak_bytes, dry->memory.peak_bytes);
  }
  EXPECT_GE(fitted, 3);
}

}  // namespace
}  // namespace tally::testing
