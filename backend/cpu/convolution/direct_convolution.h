// Tally's own float32 convolution. It takes any shape and layout, and stays quick with few
// channels.
#pragma once

#include <cstddef>
#include <span>

#include "tally/backend/convolution.h"
#include "tally/backend/cpu/parallel.h"

namespace tally::internal {

size_t DirectWorkspaceBytes(const Convolution& conv);

void ConvolveDirectly(const Convolution& conv, std::span<std::byte> workspace,
                      const Parallel& parallel);

}  // namespace tally::internal
