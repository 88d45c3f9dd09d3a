#include "tally/backend/cuda/cuda_call.h"
#include "tally/ops/convolution_op.h"

namespace tally::internal {

void ConvolutionOp::Run(const CudaCall&) const { Reject("convolutions run only on the CPU"); }
void ConvolutionInputGradientOp::Run(const CudaCall&) const {
  Reject("convolutions run only on the CPU");
}
void ConvolutionWeightGradientOp::Run(const CudaCall&) const {
  Reject("convolutions run only on the CPU");
}

}  // namespace tally::internal
