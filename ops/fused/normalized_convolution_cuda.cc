#include "tally/backend/cuda/cuda_call.h"
#include "tally/ops/fused/normalized_convolution.h"

namespace tally::internal {

void NormalizedConvolutionOp::Run(const CudaCall& call, const Epilogue& epilogue) const {
  CudaCall convolving = call;
  convolving.inputs = Convolved(call.inputs);
  convolution_->Launch(convolving);
  Normalize(call, call.outputs[0], epilogue);
}

}  // namespace tally::internal
