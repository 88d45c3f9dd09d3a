#pragma once

#include <optional>

#include "tally/ndarray/ndarray.h"

namespace tally {

// (x - mean) / sqrt(variance + epsilon) * weight + bias. `weight` and `bias` have the shape of the
// last axes of `x`, and the mean and the biased variance are taken over those axes.
NDArray ApplyLayerNorm(const NDArray& x, const NDArray& weight, const NDArray& bias,
                       double epsilon = 1e-5, const Name& name = {});

// x / sqrt(mean of x^2 + epsilon) * weight, over the same axes. Unless it is given, `epsilon` is
// the machine epsilon of the type of `x`.
NDArray ApplyRmsNorm(const NDArray& x, const NDArray& weight,
                     std::optional<double> epsilon = std::nullopt, const Name& name = {});

}  // namespace tally
