#include "tests/ops/mixed_product_checks.h"

namespace tally::testing {
namespace {

using MixedProducts = RuntimeTest;

TEST_F(MixedProducts, RoundWeightsAndResultsOnly) { CheckProductsRoundWeightsAndResultsOnly(cpu_); }

TEST_F(MixedProducts, AttendCloseToFloat32) { CheckMixedAttention(cpu_); }

TEST_F(MixedProducts, RoundTheSumsOfAttentionOnce) { CheckAttentionRoundsItsSumsOnce(cpu_); }

TEST_F(MixedProducts, RecurCloseToFloat32) { CheckMixedRecurrences(cpu_); }

TEST_F(MixedProducts, LetACellForgetSlowly) { CheckACellCanForgetSlowly(cpu_); }

TEST_F(MixedProducts, CopyNoWeight) {
  for (const DType dtype : {DType::kFloat32, DType::kBFloat16}) {
    Runtime runtime({.dry_run = true});
    NDArray x = Full(runtime.cpu(), {2, 512}, 0, dtype);
    x.AttachGrad();
    const NDArray weight = Full(runtime.cpu(), {512, 512}, 0,
                                dtype == DType::kFloat32 ? DType::kBFloat16 : DType::kFloat32);
    const size_t before = runtime.cpu().memory().peak_bytes;
    const Record record;
    MatMul(Linear(x, weight), weight).Backward();
    EXPECT_LT(runtime.cpu().memory().peak_bytes - before, 512 * 512 / 4) << dtype;
  }
}

}  // namespace
}  // namespace tally::testing
