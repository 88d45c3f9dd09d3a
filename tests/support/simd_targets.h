#pragma once

#include <cstdint>
#include <string>

#include "gtest/gtest.h"
#include "hwy/targets.h"

namespace tally::testing {

// Runs each test once per instruction set that kernels are built for:
//
//   using ReluTest = EachSimdTarget;
//   TEST_P(ReluTest, ClampsAtZero) { ... }
//   INSTANTIATE_TEST_SUITE_P(Simd, ReluTest, SimdTargets(), SimdTargetName);
class EachSimdTarget : public ::testing::TestWithParam<int64_t> {
 protected:
  void SetUp() override {
    if ((hwy::SupportedTargets() & HWY_TARGETS & GetParam()) == 0) {
      GTEST_SKIP() << "this processor or build lacks " << hwy::TargetName(GetParam());
    }
    hwy::SetSupportedTargetsForTest(GetParam());
  }

  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};

// The static target is the portable one: whatever the compiler may assume of every processor.
inline auto SimdTargets() {
  return ::testing::Values<int64_t, int64_t, int64_t>(HWY_AVX3, HWY_AVX2, HWY_STATIC_TARGET);
}

inline std::string SimdTargetName(const ::testing::TestParamInfo<int64_t>& info) {
  // By position, since the static target may be one of the other two.
  if (info.index == 0) return "Avx512";
  return info.index == 1 ? "Avx2" : "Portable";
}

}  // namespace tally::testing
