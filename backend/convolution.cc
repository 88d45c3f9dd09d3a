#include "tally/backend/convolution.h"

#include <algorithm>

#include "tally/backend/kernel.h"
#include "tally/base/tensor_spec.h"

namespace tally::internal {

Convolution Convolution::Whole() const {
  Convolution whole = *this;
  if (whole_batch == 0) return whole;
  for (TensorSpec* images : {&whole.x, &whole.y}) {
    const Shape shape = {whole_batch, images->shape[1], images->shape[2], images->shape[3]};
    *images = HasChannelsLast(*images) ? WithChannelsLast(images->dtype, shape)
                                       : TensorSpec{images->dtype, shape, images->strides};
  }
  return whole;
}

int64_t Convolution::Cost() const {
  constexpr int64_t kMost = int64_t{1} << 60;
  return std::min(y.size(), kMost / patch_size()) * patch_size();
}

ConvolutionKey Convolution::Key() const {
  return std::to_array<int64_t>({static_cast<int64_t>(pass),
                                 static_cast<int64_t>(x.dtype),
                                 bias != nullptr,
                                 winograd,
                                 groups,
                                 batch(),
                                 x.shape[1],
                                 y.shape[1],
                                 rows.input,
                                 rows.kernel,
                                 rows.stride,
                                 rows.padding,
                                 rows.dilation,
                                 columns.input,
                                 columns.kernel,
                                 columns.stride,
                                 columns.padding,
                                 columns.dilation,
                                 weight.strides[0],
                                 weight.strides[1],
                                 weight.strides[2],
                                 weight.strides[3]});
}

TensorSpec WithChannelsLast(DType dtype, const Shape& shape) {
  TensorSpec spec{dtype, shape};
  spec.strides[1] = 1;
  int64_t stride = shape[1];
  for (int axis = shape.rank() - 1; axis > 1; --axis) {
    spec.strides[axis] = stride;
    stride *= shape[axis];
  }
  spec.strides[0] = stride;
  return spec;
}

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
