#pragma once

#include <cuda_runtime.h>

#include "tally/backend/cuda/cuda_call.h"
#include "tally/backend/cuda/status.h"

namespace tally::internal {

// The one way that a kernel is started, in place of <<<>>>, which only nvcc could read. `grid` is
// not empty.
template <typename... Parameters, typename... Arguments>
void LaunchKernel(const CudaCall& call, void (*kernel)(Parameters...), dim3 grid, dim3 block,
                  const Arguments&... arguments) {
  cudaLaunchConfig_t config{};
  config.gridDim = grid;
  config.blockDim = block;
  config.stream = call.stream;
  CheckCuda(cudaLaunchKernelEx(&config, kernel, arguments...), "launching a kernel");
}

}  // namespace tally::internal
