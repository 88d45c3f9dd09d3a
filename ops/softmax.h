#pragma once

#include "tally/ndarray/ndarray.h"

namespace tally {

// exp(x), scaled to add up to one along the last axis, or along `axis`. Large values do not
// overflow, and -infinity gives exactly zero.
NDArray Softmax(const NDArray& x, const Name& name = {});
NDArray Softmax(const NDArray& x, int axis, const Name& name = {});

// The logarithm of Softmax, which stays finite where that rounds to zero.
NDArray LogSoftmax(const NDArray& x, const Name& name = {});
NDArray LogSoftmax(const NDArray& x, int axis, const Name& name = {});

}  // namespace tally
