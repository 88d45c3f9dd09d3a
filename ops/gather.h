#pragma once

#include <cstdint>

#include "tally/ndarray/ndarray.h"

namespace tally {

// The slices of `x` along `axis` that `indices` picks, whose axes take the place of that one:
// Gather(images, 0, rows) is a batch. Indices are int64 or int32, and negative ones count from the
// end. One that is out of range fails the result: reading it throws InvalidArgument.
NDArray Gather(const NDArray& x, int axis, const NDArray& indices, const Name& name = {});

// In place: row indices[i] of `x` becomes rows[i]. `rows` has the type and shape of
// Gather(x, 0, indices), and of equal indices the last wins. If one is out of range, or `rows` has
// failed, `x` stays unchanged and readable, and WaitAll throws. No gradient passes through this, so
// it throws if it would have to be recorded.
void SetRows(const NDArray& x, const NDArray& indices, const NDArray& rows, const Name& name = {});

// These three work element by element. `indices` has as many axes as `x`, and is no larger in any
// but `axis`; it is not broadcast. Its types, and its negative and bad values, are as for Gather.

// PyTorch's gather. For axis 1, result[i][j] is x[i][indices[i][j]].
NDArray TakeAlongAxis(const NDArray& x, int axis, const NDArray& indices, const Name& name = {});

// PyTorch's scatter: a copy of `x` in which, for axis 1, [i][indices[i][j]] is values[i][j].
// `values` is at least as large as `indices` in each axis, or has no axes. Of equal indices the
// last wins, and only that one gets a gradient.
NDArray PutAlongAxis(const NDArray& x, int axis, const NDArray& indices, const NDArray& values,
                     const Name& name = {});

// PyTorch's scatter_add: the same, but the values are added, in the order of the indices.
NDArray AddAlongAxis(const NDArray& x, int axis, const NDArray& indices, const NDArray& values,
                     const Name& name = {});

// Adds a last axis of size `classes`, with a one at each label and zeros elsewhere. Labels are
// int64, int32 or uint8. One that is no class fails the result.
NDArray OneHot(const NDArray& labels, int64_t classes, DType dtype = DType::kFloat32,
               const Name& name = {});

}  // namespace tally
