// Float32 convolution by 3 x 3 kernels, with fewer than half the multiplications.
#pragma once

#include <cstddef>
#include <span>

#include "tally/backend/convolution.h"
#include "tally/backend/cpu/parallel.h"

namespace tally::internal {

// Whether the method applies, with enough channels and pixels to repay its transforms. The other
// functions require it.
bool SuitsWinograd(const Convolution& conv);

size_t WinogradWorkspaceBytes(const Convolution& conv);

void ConvolveByWinograd(const Convolution& conv, std::span<std::byte> workspace,
                        const Parallel& parallel);

}  // namespace tally::internal
