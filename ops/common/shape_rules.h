// The parts of shape rules that several operators share.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tally/base/tensor_spec.h"
#include "tally/ops/size2d.h"

namespace tally::internal {

// A row-major array as [outer, length, inner], where `length` is the size of one axis.
struct AxisSplit {
  AxisSplit(const Shape& shape, int axis);

  int64_t outer = 1;
  int64_t length;
  int64_t inner = 1;
};

// `shape` with `sizes`, which may be none, in the place of `axis`.
Shape ReplaceAxis(const Shape& shape, int axis, const Shape& sizes);

// These throw unless the type is int64 or int32, or for labels uint8.
void RequireIndexType(const TensorSpec& indices);
void RequireLabelType(const TensorSpec& labels);

// Throws unless `bias` has a value for each index along the first axis of `weight`.
void RequireBiasOf(const Shape& weight, const Shape& bias);

// Throws unless `input` is a batch of sequences or of images, with channels.
void RequireSequencesOrImages(const Shape& input);

std::string PairText(Size2d size);  // "3", or "1 x 3".
inline std::vector<int64_t> ListOf(Size2d size) { return {size.height, size.width}; }

// Throws InvalidArgument unless both its parts are from `least` to `most`.
void RequireWithin(std::string_view what, Size2d size, int64_t least, int64_t most);

}  // namespace tally::internal
