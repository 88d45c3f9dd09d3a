#include "tally/imperative/cuda/elementwise_kernel.cuh"

namespace tally::internal {
using BackendCall = CudaCall;
}  // namespace tally::internal

#include "tally/ops/formula_kernels-inl.h"
