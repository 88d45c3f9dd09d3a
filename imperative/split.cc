#include "tally/imperative/split.h"

#include <algorithm>
#include <array>

namespace tally::internal {

TensorSpec CallPart::Of(TensorSpec spec, int axis) const {
  if (axis == Split::kWhole) return spec;
  std::array<int64_t, Shape::kMaxRank> sizes{};
  std::ranges::copy(spec.shape.dims(), sizes.begin());
  sizes[axis] = Length(sizes[axis]);
  spec.shape = Shape(std::span(sizes).first(spec.shape.rank()));
  return spec;
}

}  // namespace tally::internal
