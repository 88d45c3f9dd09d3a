#include "tally/ops/matmul/blas_layout.h"

#include "tally/backend/kernel.h"
#include "tally/base/round.h"
#include "tally/ops/common/axis_walk.h"

namespace tally::internal {

std::optional<BlasLayout> BlasLayout::Of(const TensorSpec& factor) {
  const int rank = factor.shape.rank();
  AxisWalk batch;
  for (int axis = 0; axis < rank - 2; ++axis)
    batch.Append(factor.shape[axis], factor.strides[axis]);
  if (batch.run_length() != batch.size()) return std::nullopt;

  for (const bool transposed : {false, true}) {
    const int inner = rank - (transposed ? 2 : 1);
    const int outer = rank - (transposed ? 1 : 2);
    // The stride of an axis of size one means nothing.
    const int64_t length = factor.shape[inner];
    const int64_t leading_stride = factor.shape[outer] == 1 ? length : factor.strides[outer];
    if ((length == 1 || factor.strides[inner] == 1) && leading_stride >= length) {
      return BlasLayout{transposed, leading_stride, batch.run_stride()};
    }
  }
  return std::nullopt;
}

size_t BlasLayout::CopyBytes(const TensorSpec& factor) {
  return Of(factor) ? 0 : AlignUp(factor.bytes(), kGpuAlignment);
}

}  // namespace tally::internal
