#include "tally/ops/common/axis_walk.h"

namespace tally::internal {

void AxisWalk::Append(int64_t size, int64_t stride) {
  if (size == 1) return;
  if (size_ == 1 || strides_[last_] == size * stride) {
    sizes_[last_] *= size;
  } else {
    sizes_[++last_] = size;
  }
  strides_[last_] = stride;
  size_ *= size;
}

}  // namespace tally::internal
