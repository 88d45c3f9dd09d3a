#pragma once

#include "tally/ndarray/ndarray.h"

namespace tally::internal {

// NumPy's rule. Throws InvalidArgument, without a place, if the two do not combine.
Shape BroadcastShapes(const Shape& a, const Shape& b);

// `x` itself if it has this shape, else a view that repeats it, and that must not be written to.
// Operators broadcast through this, so their kernels and gradients see only equal shapes.
NDArray BroadcastTo(NDArray x, const Shape& shape, const Name& name);

}  // namespace tally::internal
