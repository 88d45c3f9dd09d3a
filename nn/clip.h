#pragma once

#include <vector>

#include "tally/nn/parameter.h"

namespace tally::nn {

// Call these between Backward and Step. They change the gradients that Step would use, and neither
// waits, so both can be captured.

// Scales the gradients so that their joint Euclidean norm is at most `max_norm`. Returns the norm
// that they had.
NDArray ClipGradNorm(const std::vector<NamedParameter>& parameters, double max_norm,
                     const Name& name = {});

// Clips each element to [-limit, limit].
void ClipGradValue(const std::vector<NamedParameter>& parameters, double limit,
                   const Name& name = {});

}  // namespace tally::nn
