#include "tally/backend/cuda/threads.cuh"
#include "tally/ops/movement/ramp_op.h"

namespace tally::internal {
namespace {

template <typename T>
__global__ void RampKernel(Ramp ramp, T* result) {
  for (int64_t i = ThreadInGrid(); i < ramp.count; i += ThreadsInGrid()) result[i] = ramp.At<T>(i);
}

}  // namespace

void RampOp::Run(const CudaCall& call) const {
  if (ramp.count == 0) return;
  VisitOrdered(dtype, [&]<typename T>() {
    LaunchKernel(call, RampKernel<T>, BlocksFor(ramp.count), kBlockThreads, ramp,
                 call.outputs[0].As<T>());
  });
}

}  // namespace tally::internal
