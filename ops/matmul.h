#pragma once

#include "tally/ndarray/ndarray.h"

namespace tally {

// The matrix product over the last two axes; those before them broadcast. A vector is a row on the
// left and a column on the right, and the result lacks that axis. Transposed views are not copied.
NDArray MatMul(const NDArray& a, const NDArray& b, const Name& name = {});

// MatMul(x, Transpose(weight)) + bias, in one pass. `x` is [..., in], `weight` is [out, in], `bias`
// is [out], and the result is [..., out].
NDArray Linear(const NDArray& x, const NDArray& weight, const Name& name = {});
NDArray Linear(const NDArray& x, const NDArray& weight, const NDArray& bias, const Name& name = {});

}  // namespace tally
