#pragma once

#include <vector>

#include "tally/ndarray/ndarray.h"

namespace tally {

// The gradients of Sum(output) by `inputs`, which have AttachGrad or were recorded. It keeps the
// history of `output`, and changes no grad().
//
// While a Record lives they are recorded too, so they can enter a loss or another Grad. An operator
// on the way that has no higher derivative then throws InvalidArgument with its name. So does an
// input that `output` was not computed from, unless `output` comes from a Grad: a derivative may
// well be constant, and its gradient is then zeros.
std::vector<NDArray> Grad(const NDArray& output, const std::vector<NDArray>& inputs);

}  // namespace tally
