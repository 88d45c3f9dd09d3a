// Small kernels, sound and faulty, that test the simulator itself.
#pragma once

#include <cuda_runtime_api.h>

namespace tally::sim {

// Each sets element i of its output in thread i.
enum class Probe {
  kIndex,                 // To i.
  kReverse,               // To the index of its mirror image in the block, through shared memory.
  kUnwrittenShared,       // To shared memory that only the block before has written.
  kShuffles,              // To 100 (i ^ 1) + (i ^ 16), from the threads with those numbers.
  kReturnBeforeBarrier,   // Thread 5 leaves early.
  kTwoBarriers,           // Odd and even threads wait at different barriers.
  kReturnBeforeShuffle,   // Thread 5 leaves early.
  kMisalignedVectorLoad,  // A float4, four bytes into the output.
};

cudaError_t LaunchProbe(Probe probe, dim3 grid, dim3 block, float* output, cudaStream_t stream);

}  // namespace tally::sim
