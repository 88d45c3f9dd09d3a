#include "tally/ops/common/shape_rules.h"

#include <algorithm>

#include "tally/base/message.h"
#include "tally/base/small_vector.h"

namespace tally::internal {

AxisSplit::AxisSplit(const Shape& shape, int axis) : length(shape[axis]) {
  const int position = shape.ResolveAxis(axis);
  for (const int64_t size : shape.dims().first(position)) outer *= size;
  for (const int64_t size : shape.dims().subspan(position + 1)) inner *= size;
}

Shape ReplaceAxis(const Shape& shape, int axis, const Shape& sizes) {
  const int position = shape.ResolveAxis(axis);
  SmallVector<int64_t, Shape::kMaxRank> dims;
  for (const auto part :
       {shape.dims().first(position), sizes.dims(), shape.dims().subspan(position + 1)}) {
    for (const int64_t size : part) dims.push_back(size);
  }
  return Shape(dims);
}

void RequireIndexType(const TensorSpec& indices) {
  if (indices.dtype != DType::kInt64 && indices.dtype != DType::kInt32) {
    Reject("the indices are ", indices.dtype, ", but must be int64 or int32; Cast them first");
  }
}

void RequireLabelType(const TensorSpec& labels) {
  if (labels.dtype != DType::kInt64 && labels.dtype != DType::kInt32 &&
      labels.dtype != DType::kUInt8) {
    Reject("the labels are ", labels.dtype, ", but must be int64, int32 or uint8; Cast them first");
  }
}

void RequireBiasOf(const Shape& weight, const Shape& bias) {
  if (const Shape expected{weight[0]}; bias != expected) {
    Reject("the bias is ", bias, ", but weight ", weight, " expects ", expected);
  }
}

void RequireSequencesOrImages(const Shape& input) {
  if (input.rank() == 3 || input.rank() == 4) return;
  Reject("the input is ", input, ", but must be [batch, channels, length] or ",
         "[batch, channels, height, width]");
}

std::string PairText(Size2d size) {
  return size.height == size.width ? Message(size.height) : Message(size.height, " x ", size.width);
}

void RequireWithin(std::string_view what, Size2d size, int64_t least, int64_t most) {
  if (std::min(size.height, size.width) < least || std::max(size.height, size.width) > most) {
    Reject(what, " is ", PairText(size), ", but must be from ", least, " to ", most);
  }
}

}  // namespace tally::internal
