#include "tally/backend/cpu/convolution/convolve.h"
#include "tally/backend/cpu/cpu_call.h"
#include "tally/ops/convolution/convolution_op.h"

namespace tally::internal {

template <typename Derived>
size_t ConvolutionPassOp<Derived>::CpuWorkspaceBytes(InputSpecs inputs) const {
  return internal::CpuWorkspaceBytes(Planned(inputs));
}

template <typename Derived>
void ConvolutionPassOp<Derived>::Run(const CpuCall& call) const {
  ConvolveOnCpu(Describe(call), call.workspace, call.parallel);
}

template size_t ConvolutionPassOp<ConvolutionOp>::CpuWorkspaceBytes(InputSpecs) const;
template void ConvolutionPassOp<ConvolutionOp>::Run(const CpuCall&) const;
template size_t ConvolutionPassOp<ConvolutionInputGradientOp>::CpuWorkspaceBytes(InputSpecs) const;
template void ConvolutionPassOp<ConvolutionInputGradientOp>::Run(const CpuCall&) const;
template size_t ConvolutionPassOp<ConvolutionWeightGradientOp>::CpuWorkspaceBytes(InputSpecs) const;
template void ConvolutionPassOp<ConvolutionWeightGradientOp>::Run(const CpuCall&) const;

}  // namespace tally::internal
