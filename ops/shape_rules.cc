#include "tally/ops/shape_rules.h"

#include "absl/container/inlined_vector.h"

#include "tally/base/message.h"

namespace tally::internal {

AxisSplit::AxisSplit(const Shape& shape, int axis) : length(shape[axis]) {
  const int position = shape.ResolveAxis(axis);
  for (const int64_t size : shape.dims().first(position)) outer *= size;
  for (const int64_t size : shape.dims().subspan(position + 1)) inner *= size;
}

Shape ReplaceAxis(const Shape& shape, int axis, const Shape& sizes) {
  const int position = shape.ResolveAxis(axis);
  absl::InlinedVector<int64_t, Shape::kMaxRank> dims;
  for (const auto part :
       {shape.dims().first(position), sizes.dims(), shape.dims().subspan(position + 1)}) {
    for (const int64_t size : part) dims.push_back(size);
  }
  return Shape(dims);
}

void RequireLabelType(const TensorSpec& labels) {
  if (IsFloating(labels.dtype) || labels.dtype == DType::kBool) {
    Reject("the labels are ", labels.dtype, ", but must be int64, int32 or uint8; Cast them first");
  }
}

}  // namespace tally::internal
