#include "tally/backend/cpu/convolve.h"
#include "tally/backend/cpu/cpu_call.h"
#include "tally/ops/convolution_op.h"

namespace tally::internal {

void ConvolutionOp::Run(const CpuCall& call) const {
  ConvolveOnCpu(Describe(call), call.workspace, call.parallel);
}

void ConvolutionInputGradientOp::Run(const CpuCall& call) const {
  ConvolveOnCpu(Describe(call), call.workspace, call.parallel);
}

void ConvolutionWeightGradientOp::Run(const CpuCall& call) const {
  ConvolveOnCpu(Describe(call), call.workspace, call.parallel);
}

}  // namespace tally::internal
