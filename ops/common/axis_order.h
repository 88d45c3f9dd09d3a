// Copies that change how an array lies in memory, but not its shape or values.
#pragma once

#include "tally/base/tensor_spec.h"
#include "tally/ndarray/ndarray.h"

namespace tally::internal {

// `x` if it lies as `layout`, which is dense and of the same shape; else a recorded copy that does.
NDArray InLayout(NDArray x, const TensorSpec& layout);

}  // namespace tally::internal
