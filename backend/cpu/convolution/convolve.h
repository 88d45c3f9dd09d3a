#pragma once

#include <cstddef>
#include <span>

#include "tally/backend/convolution.h"
#include "tally/backend/cpu/parallel.h"

namespace tally::internal {

// For a batch that is not empty. It depends on neither the processor nor the number of threads.
size_t CpuWorkspaceBytes(const Convolution& conv);

// No bit of the result depends on the number of threads.
void ConvolveOnCpu(const Convolution& conv, std::span<std::byte> workspace,
                   const Parallel& parallel);

}  // namespace tally::internal
