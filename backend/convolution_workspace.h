#pragma once

#include <cstddef>

#include "tally/backend/convolution.h"
#include "tally/backend/kernel.h"

namespace tally::internal {

// From shapes and layouts alone, so that a dry run needs neither the hardware nor its libraries.
size_t ConvolutionWorkspaceBytes(const Convolution& conv, const Target& target);

// A GPU's workspace starts with a copy of each operand that cuDNN cannot take where it lies, which
// is each that does not have channels last. This is the size of one, or 0.
size_t CudnnCopyBytes(const TensorSpec& operand);

}  // namespace tally::internal
