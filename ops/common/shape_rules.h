// The parts of shape rules that several operators share.
#pragma once

#include <cstdint>

#include "tally/base/tensor_spec.h"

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

// Throws unless it is int64, int32 or uint8.
void RequireLabelType(const TensorSpec& labels);

// Throws unless `bias` has a value for each index along the first axis of `weight`.
void RequireBiasOf(const Shape& weight, const Shape& bias);

// Throws unless `input` is a batch of sequences or of images, with channels.
void RequireSequencesOrImages(const Shape& input);

}  // namespace tally::internal
