#pragma once

#include "tally/ndarray/ndarray.h"

namespace tally {

// Always a copy. Towards an integer type, fractions are cut off, NaN becomes 0, and what is out of
// range becomes the nearest limit. Towards bool, all but zero is true.
NDArray Cast(const NDArray& x, DType dtype, const Name& name = {});

}  // namespace tally
