#pragma once

#include "tally/ndarray/ndarray.h"

namespace tally {

// Each loss is a scalar. None broadcasts, because [32, 1] against [32] would train on all the pairs
// and report nothing. An empty batch throws.

// The mean over the rows of -log(Softmax(logits)[label]). `logits` is [batch, classes], and
// `labels` is [batch], of int64, int32 or uint8. A label that is no class fails the result: reading
// it, or anything computed from it, throws InvalidArgument with the row.
NDArray CrossEntropy(const NDArray& logits, const NDArray& labels, const Name& name = {});

// The mean over the elements of -t log(p) - (1 - t) log(1 - p), where p is Sigmoid(logits). It is
// finite for any finite logit.
NDArray BinaryCrossEntropy(const NDArray& logits, const NDArray& targets, const Name& name = {});

// The mean over the elements of the squared difference.
NDArray MeanSquaredError(const NDArray& prediction, const NDArray& target, const Name& name = {});

}  // namespace tally
