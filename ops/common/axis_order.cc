#include "tally/ops/common/axis_order.h"

#include <vector>

#include "tally/imperative/builtin/basic_ops.h"
#include "tally/imperative/invoke.h"
#include "tally/ops/views.h"

namespace tally::internal {

NDArray InLayout(NDArray x, const TensorSpec& layout) {
  if (SpecOf(x).SameLayout(layout)) return x;
  const auto order = AxesInMemoryOrder(layout);
  const std::vector<int> axes(order.begin(), order.begin() + layout.shape.rank());
  std::vector<int> inverse(axes.size());
  for (size_t i = 0; i < axes.size(); ++i) inverse[axes[i]] = static_cast<int>(i);
  return Permute(Apply(CopyOp(x.dtype(), CopyOp::Order::kRowMajor), {}, Permute(x, axes)), inverse);
}

}  // namespace tally::internal
