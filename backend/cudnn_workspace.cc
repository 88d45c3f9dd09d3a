#include "tally/backend/cudnn_workspace.h"

#include "tally/backend/kernel.h"
#include "tally/base/round.h"

namespace tally::internal {

TensorSpec CudnnLayout(const TensorSpec& operand) {
  return ByPrecision(operand.dtype, WithChannelsLast(operand.dtype, operand.shape),
                     TensorSpec::RowMajor(operand.dtype, operand.shape));
}

size_t CudnnCopyBytes(const TensorSpec& operand) {
  return operand.SameLayout(CudnnLayout(operand)) ? 0 : AlignUp(operand.bytes(), kGpuAlignment);
}

// Only a card can say what cuDNN would like, so it gets an allowance, and the quickest algorithm
// that fits. This leaves room to rearrange every operand, and for partial sums of the weight.
size_t CudnnScratchBytes(const Convolution& conv) {
  constexpr size_t kTables = size_t{4} << 20;
  constexpr size_t kWeightCopies = 8;
  return AlignUp(kTables + conv.x.bytes() + conv.y.bytes() + kWeightCopies * conv.weight.bytes(),
                 kGpuAlignment);
}

size_t CudnnWorkspaceBytes(const Convolution& conv) {
  if (conv.batch() == 0) return 0;
  return CudnnCopyBytes(conv.x) + CudnnCopyBytes(conv.weight) + CudnnCopyBytes(conv.y) +
         CudnnScratchBytes(conv);
}

}  // namespace tally::internal
