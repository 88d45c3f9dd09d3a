#pragma once

#include "tally/ndarray/ndarray.h"

namespace tally {

// For any type but bool. NaN stays NaN. A number takes the array's type, and an integer type must
// hold it exactly.

// Its gradient at zero is zero.
NDArray Abs(const NDArray& x, const Name& name = {});

// Of each pair of elements. Two arrays must have one type, or float32 and bfloat16, and their
// shapes broadcast. At a tie, each side gets half the gradient.
NDArray Maximum(const NDArray& a, const NDArray& b, const Name& name = {});
NDArray Minimum(const NDArray& a, const NDArray& b, const Name& name = {});
NDArray Maximum(const NDArray& x, double number, const Name& name = {});
NDArray Minimum(const NDArray& x, double number, const Name& name = {});

// Limits each element to [low, high]. Only those strictly between the two get a gradient.
NDArray Clip(const NDArray& x, double low, double high, const Name& name = {});

}  // namespace tally
