// Compares the results of trials.
#pragma once

#include "tests/ops/trial.h"

namespace tally::testing {

double Tolerance(DType dtype);
double Largest(const Tensor& tensor);  // Of the finite magnitudes.

// The tolerance is relative to each value, or to the typical one where terms have cancelled.
void ExpectClose(const Tensor& actual, const Tensor& expected, double tolerance,
                 double least_typical = 0);
void ExpectGradientsClose(const Outcome& actual, const Outcome& expected, DType dtype);
void ExpectSameBits(const Tensor& actual, const Tensor& expected);

}  // namespace tally::testing
