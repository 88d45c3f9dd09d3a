#include "tally/backend/cpu/convolution/convolve.h"
#include "tally/backend/cpu/cpu_call.h"
#include "tally/ops/convolution/convolution_op.h"

namespace tally::internal {

size_t ConvolutionPassOp::CpuWorkspaceBytes(InputSpecs inputs) const {
  return internal::CpuWorkspaceBytes(Planned(inputs));
}

void ConvolutionPassOp::Run(const CpuCall& call) const {
  ConvolveOnCpu(Describe(call), call.workspace, call.parallel);
}

}  // namespace tally::internal
