#pragma once

#include "tally/ndarray/ndarray.h"

namespace tally {

// For floating types. Outside its domain, each gives NaN.
NDArray Exp(const NDArray& x, const Name& name = {});
NDArray Log(const NDArray& x, const Name& name = {});
NDArray Sqrt(const NDArray& x, const Name& name = {});

// Two arrays must have one numeric type, and their shapes broadcast; a number takes the array's
// type. A negative base gives NaN unless the exponent is whole. Integers wrap around; for them a
// negative exponent throws if it is a number, and in an array gives a fraction that is cut off.
NDArray Pow(const NDArray& base, const NDArray& exponent, const Name& name = {});
NDArray Pow(const NDArray& base, double exponent, const Name& name = {});
NDArray Pow(double base, const NDArray& exponent, const Name& name = {});

}  // namespace tally
