#pragma once

#include "tally/ndarray/ndarray.h"

namespace tally::nn {

// The fraction of rows of `scores` [rows, classes] whose highest score is at their integer label
// [rows]. The first of equal scores wins, and a row that holds a NaN is wrong. Waits.
double Accuracy(const NDArray& scores, const NDArray& labels);

}  // namespace tally::nn
