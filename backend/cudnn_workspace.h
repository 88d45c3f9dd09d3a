#pragma once

#include <cstddef>

#include "tally/backend/convolution.h"

namespace tally::internal {

// From shapes and layouts alone, so that a dry run needs neither the hardware nor its libraries.
size_t CudnnWorkspaceBytes(const Convolution& conv);

// The layout in which cuDNN gets an operand: channels last for float32, else row-major.
TensorSpec CudnnLayout(const TensorSpec& operand);

// A GPU's workspace holds a copy of each operand that lies otherwise, then cuDNN's own space.
size_t CudnnCopyBytes(const TensorSpec& operand);  // 0 if it needs no copy.
size_t CudnnScratchBytes(const Convolution& conv);

}  // namespace tally::internal
