#pragma once

#include <cstdint>
#include <vector>

#include "tally/ndarray/ndarray.h"

namespace tally {

// A view shares memory with its base: a change to either shows in both.

// One size may be -1, for whatever is left. A view if `x` lies in row-major order, else a copy.
NDArray Reshape(const NDArray& x, const Shape& shape, const Name& name = {});

// Views that swap the last two axes, or the given two.
NDArray Transpose(const NDArray& x, const Name& name = {});
NDArray Transpose(const NDArray& x, int axis, int other_axis, const Name& name = {});

// A view whose axis i is `axes[i]` of `x`.
NDArray Permute(const NDArray& x, const std::vector<int>& axes, const Name& name = {});

// A view of [begin, end) along `axis`. Negative positions count from the end.
NDArray Slice(const NDArray& x, int axis, int64_t begin, int64_t end, const Name& name = {});

}  // namespace tally
