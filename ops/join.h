#pragma once

#include <vector>

#include "tally/ndarray/ndarray.h"

namespace tally {

// Both copy one array or more, of one type or of float32 and bfloat16, into a new one.

// End to end along `axis`, the only one in which the shapes may differ.
NDArray Concat(const std::vector<NDArray>& arrays, int axis = 0, const Name& name = {});

// Arrays of one shape, side by side along a new axis, which is `axis` of the result.
NDArray Stack(const std::vector<NDArray>& arrays, int axis = 0, const Name& name = {});

}  // namespace tally
