#include "tally/imperative/cuda/elementwise_kernel.cuh"
#include "tally/ops/formulas.h"

namespace tally::internal {

#define TALLY_CUDA_KERNEL(Formula) template void Elementwise<Formula>::Run(const CudaCall&) const;
TALLY_FOR_EACH_FORMULA(TALLY_CUDA_KERNEL)

}  // namespace tally::internal
