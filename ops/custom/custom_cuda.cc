#include "tally/backend/cuda/cuda_call.h"
#include "tally/ops/custom/custom_op.h"

namespace tally::internal {

void CustomOp::Run(const CudaCall& call) const {
  CallUserCode(*custom_, *call.label, [&] { custom_->RunOnGpu(KernelArrays(call), call.stream); });
}

}  // namespace tally::internal
