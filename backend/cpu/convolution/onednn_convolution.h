// Float32 convolution by oneDNN 2.6 or 3, which runs on one thread for each slice of the batch.
#pragma once

#include <cstddef>
#include <span>

#include "tally/backend/convolution.h"
#include "tally/backend/cpu/parallel.h"

namespace tally::internal {

// An allowance, from shapes alone: what oneDNN asks for depends on its version and the processor.
size_t OneDnnWorkspaceBytes(const Convolution& conv);

// x and y have channels last. Returns false, having done nothing, unless oneDNN has a compiled
// kernel for this processor that keeps within the allowance.
bool TryOneDnn(const Convolution& conv, std::span<std::byte> workspace, const Parallel& parallel);

}  // namespace tally::internal
