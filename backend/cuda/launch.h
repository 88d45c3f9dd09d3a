#pragma once

#include <cuda_runtime.h>

#include <initializer_list>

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

// Runs the kernel of `op`, which needs no workspace, as one step of another operator's call.
template <typename Step>
void RunOn(const Step& op, CudaCall call, std::initializer_list<TensorView> inputs,
           const TensorView& output) {
  call.inputs = {inputs.begin(), inputs.size()};
  call.outputs = {&output, 1};
  op.Run(call);
}

}  // namespace tally::internal
