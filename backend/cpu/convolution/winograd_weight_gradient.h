// The part of WinogradWorkspaceBytes and ConvolveByWinograd that is for a weight's gradient.
#pragma once

#include <cstddef>
#include <span>

#include "tally/backend/convolution.h"
#include "tally/backend/cpu/cpu_call.h"

namespace tally::internal {

size_t WinogradWeightGradientBytes(const Convolution& conv);
void WinogradWeightGradient(const Convolution& conv, std::span<std::byte> workspace,
                            const Parallel& parallel);

}  // namespace tally::internal
