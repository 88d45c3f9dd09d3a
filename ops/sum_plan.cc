#include "tally/ops/sum_plan.h"

#include <algorithm>

namespace tally::internal {
namespace {

constexpr int64_t kEnoughTasks = 64;

int64_t DivideUp(int64_t size, int64_t divisor) { return (size + divisor - 1) / divisor; }

}  // namespace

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

SumPlan::SumPlan(const TensorSpec& input, AxisSet axes) {
  const auto memory_order = AxesInMemoryOrder(input);
  for (int axis = 0; axis < input.shape.rank(); ++axis) {
    if (!axes[axis]) results.Append(input.shape[axis], input.strides[axis]);
    const int stored = memory_order[axis];
    if (axes[stored]) terms.Append(input.shape[stored], input.strides[stored]);
  }
  if (input.size() == 0) return;

  if (results.run_stride() == 1) row_length = results.run_length();
  tiles_per_row = DivideUp(row_length, kMaxTileWidth);
  tiles = results.size() / row_length * tiles_per_row;
  part_length = std::max(kTaskElements / std::min(row_length, kMaxTileWidth),
                         DivideUp(terms.size(), DivideUp(kEnoughTasks, tiles)));
  parts = DivideUp(terms.size(), part_length);
}

}  // namespace tally::internal
