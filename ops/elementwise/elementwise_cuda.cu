#include "tally/imperative/builtin/elementwise.cuh"
#include "tally/ops/elementwise/formulas.h"

namespace tally::internal {

#define TALLY_CUDA_KERNEL(Formula) template void Elementwise<Formula>::Run(const CudaCall&) const;
TALLY_FOR_EACH_FORMULA(TALLY_CUDA_KERNEL)

}  // namespace tally::internal
