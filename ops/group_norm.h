#pragma once

#include <cstdint>

#include "tally/ndarray/ndarray.h"

namespace tally {

// (x - mean) / sqrt(variance + epsilon) * weight + bias, for `x` of [batch, channels, ...] and the
// others of [channels]. The channels of each sample are divided into `groups` runs, and the mean
// and the biased variance are taken over each. If `x` has channels last, so has the result.
NDArray ApplyGroupNorm(const NDArray& x, int64_t groups, const NDArray& weight, const NDArray& bias,
                       double epsilon = 1e-5, const Name& name = {});

}  // namespace tally
