#pragma once

#include "tally/ndarray/ndarray.h"

namespace tally {

// For floating types. Angles are in radians, and may have any size.
NDArray Sin(const NDArray& x, const Name& name = {});
NDArray Cos(const NDArray& x, const Name& name = {});
NDArray Erf(const NDArray& x, const Name& name = {});
NDArray Log1p(const NDArray& x, const Name& name = {});  // Log(1 + x), also for a tiny x.

// For any type but bool, which the result keeps. Their gradients are zero.
NDArray Floor(const NDArray& x, const Name& name = {});
NDArray Round(const NDArray& x, const Name& name = {});  // A half goes to the even neighbour.
NDArray Sign(const NDArray& x, const Name& name = {});   // -1, 0 or 1, and 0 for NaN.

}  // namespace tally
