#pragma once

#include "tally/ndarray/ndarray.h"

namespace tally {

// The slices of `x` along `axis` that `indices` picks, whose axes take the place of that one:
// Gather(images, 0, rows) is a batch. Indices are int64 or int32, and negative ones count from the
// end. One that is out of range fails the result: reading it throws InvalidArgument.
NDArray Gather(const NDArray& x, int axis, const NDArray& indices, const Name& name = {});

}  // namespace tally
