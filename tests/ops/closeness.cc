#include "tests/ops/closeness.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "gtest/gtest.h"
#include "tally/base/message.h"
#include "tally/base/visit_dtype.h"

namespace tally::testing {

double Tolerance(DType dtype) {
  if (!internal::IsFloating(dtype)) return 0;
  return dtype == DType::kFloat32 ? 5e-6 : 1e-12;
}

void ExpectClose(const Tensor& actual, const Tensor& expected, double tolerance,
                 double least_typical) {
  ASSERT_EQ(actual.shape, expected.shape);
  double typical = 0;
  for (const double value : expected.values) {
    if (std::isfinite(value)) typical += std::abs(value);
  }
  typical = std::max(least_typical, typical / static_cast<double>(expected.values.size()));
  for (size_t i = 0; i < expected.values.size(); ++i) {
    const double got = actual.values[i];
    const double want = expected.values[i];
    if (got == want || (std::isnan(got) && std::isnan(want))) continue;
    if (std::isfinite(want) && std::abs(got - want) <= tolerance * (std::abs(want) + typical)) {
      continue;
    }
    FAIL() << "element " << i << " of " << expected.shape << " is " << got << ", not " << want
           << ": off by " << got - want;
  }
}

double Largest(const Tensor& tensor) {
  double largest = 0;
  for (const double value : tensor.values) {
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  return largest;
}

void ExpectSameBits(const Tensor& actual, const Tensor& expected) {
  ASSERT_EQ(actual.shape, expected.shape);
  EXPECT_TRUE(std::ranges::equal(std::as_bytes(std::span(actual.values)),
                                 std::as_bytes(std::span(expected.values))));
}

void ExpectGradientsClose(const Outcome& actual, const Outcome& expected, DType dtype) {
  for (size_t i = 0; i < expected.gradients.size(); ++i) {
    SCOPED_TRACE(internal::Message("gradient ", i));
    ExpectClose(actual.gradients[i], expected.gradients[i], Tolerance(dtype));
  }
}

}  // namespace tally::testing
