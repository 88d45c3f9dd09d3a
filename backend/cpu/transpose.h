#pragma once

#include "tally/backend/cpu/parallel.h"
#include "tally/base/tensor_spec.h"

namespace tally::internal {

// Copies between arrays of one shape and type block by block, if they are contiguous along
// different axes: a walk in the order of either would waste the other's cache lines. Returns false,
// having done nothing, for any other pair.
bool TryTranspose(const TensorView& from, const TensorView& to, const Parallel& parallel);

}  // namespace tally::internal
