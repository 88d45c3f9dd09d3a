#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <vector>

#include "tally/tally.h"

namespace tally::testing {

// Whether the types and shapes are equal, and each value is within `absolute` plus `relative` times
// the expected one. NaN and the infinities match only themselves.
inline ::testing::AssertionResult IsCloseTo(const NDArray& actual, const NDArray& expected,
                                            double absolute, double relative) {
  if (actual.dtype() != expected.dtype() || actual.shape() != expected.shape()) {
    return ::testing::AssertionFailure() << "got " << actual.dtype() << " " << actual.shape()
                                         << " for " << expected.dtype() << " " << expected.shape();
  }
  const std::vector<double> got = actual.ToVector<double>();
  const std::vector<double> wanted = expected.ToVector<double>();
  for (size_t i = 0; i < got.size(); ++i) {
    const bool close =
        std::isfinite(wanted[i])
            ? std::abs(got[i] - wanted[i]) <= absolute + relative * std::abs(wanted[i])
            : got[i] == wanted[i] || (std::isnan(got[i]) && std::isnan(wanted[i]));
    if (!close) {
      return ::testing::AssertionFailure()
             << "element " << i << " is " << got[i] << ", not " << wanted[i];
    }
  }
  return ::testing::AssertionSuccess();
}

}  // namespace tally::testing
