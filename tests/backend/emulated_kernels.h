#pragma once

#include "tally/backend/cpu/gemm/mixed_kernel.h"

namespace tally::internal {

// The library's kernels for AVX512-BF16 and AMX, with each instruction done in software as Intel's
// manual defines it. They are built for one vector target, and are null on the others.
const MixedKernel* EmulatedPairKernel();
const MixedKernel* EmulatedTileKernel();

}  // namespace tally::internal
