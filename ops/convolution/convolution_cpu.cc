#include "tally/backend/cpu/convolution/convolve.h"
#include "tally/backend/cpu/cpu_call.h"
#include "tally/ops/convolution/convolution_op.h"

namespace tally::internal {

template <typename Derived>
void ConvolutionPassOp<Derived>::Run(const CpuCall& call) const {
  ConvolveOnCpu(Describe(call), call.workspace, call.parallel);
}

template void ConvolutionPassOp<ConvolutionOp>::Run(const CpuCall&) const;
template void ConvolutionPassOp<ConvolutionInputGradientOp>::Run(const CpuCall&) const;
template void ConvolutionPassOp<ConvolutionWeightGradientOp>::Run(const CpuCall&) const;

}  // namespace tally::internal
