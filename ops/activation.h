#pragma once

#include "tally/ndarray/ndarray.h"

namespace tally {

// For float32 and float64. NaN stays NaN.
NDArray Relu(const NDArray& x, const Name& name = {});
NDArray Tanh(const NDArray& x, const Name& name = {});
NDArray Sigmoid(const NDArray& x, const Name& name = {});
NDArray Gelu(const NDArray& x, const Name& name = {});  // The exact form, not the tanh one.
NDArray GeluTanh(const NDArray& x, const Name& name = {});

inline constexpr double kDefaultLeakySlope = 0.01;

// x where it is positive, else x * slope.
NDArray LeakyRelu(const NDArray& x, double slope = kDefaultLeakySlope, const Name& name = {});

}  // namespace tally
