// Compiled as the kernels are.

#include "tests/cuda_sim/probes.h"

namespace tally::sim {
namespace {

constexpr unsigned kAllLanes = ~0U;

template <typename T>
__global__ void ProbeKernel(Probe probe, T* output) {
  __shared__ T shared[1024];
  const unsigned i = threadIdx.x;
  const unsigned lane = i % kWarpLanes;
  T& result = output[blockIdx.x * blockDim.x + i];
  switch (probe) {
    case Probe::kIndex:
      result = &result - output;
      return;
    case Probe::kReverse:
      shared[i] = i;
      __syncthreads();
      result = shared[blockDim.x - 1 - i];
      return;
    case Probe::kUnwrittenShared:
      result = shared[i];
      __syncthreads();
      shared[i] = 1;
      return;
    case Probe::kShuffles:
      result = 100 * __shfl_xor_sync(kAllLanes, i, 1);
      result += __shfl_xor_sync(kAllLanes, i, 16);
      return;
    case Probe::kReturnBeforeBarrier:
      if (i != 5) __syncthreads();
      return;
    case Probe::kTwoBarriers:
      if (i % 2 == 0) __syncthreads();
      if (i % 2 == 1) __syncthreads();
      return;
    case Probe::kReturnBeforeShuffle:
      if (i != 5) result = __shfl_xor_sync(kAllLanes, lane, 1);
      return;
    case Probe::kMisalignedVectorLoad: {
      const float4 vector = *reinterpret_cast<const float4*>(output + 1);
      result = vector.x;
      return;
    }
  }
}

}  // namespace

cudaError_t LaunchProbe(Probe probe, dim3 grid, dim3 block, float* output, cudaStream_t stream) {
  const cudaLaunchConfig_t config{.gridDim = grid, .blockDim = block, .stream = stream};
  return cudaLaunchKernelEx(&config, ProbeKernel<float>, probe, output);
}

}  // namespace tally::sim
