#include "tally/ops/common/splits.h"

#include <vector>

namespace tally::internal {

std::optional<int> OutermostAxis(const Shape& shape, int count) {
  for (int axis = 0; axis < count; ++axis) {
    if (shape[axis] > 1) return axis;
  }
  return std::nullopt;
}

Splits SplitsOfRows(InputSpecs inputs, InputSpecs outputs, size_t cut, int row_axes) {
  const std::optional<int> axis = OutermostAxis(inputs[0].shape, row_axes);
  if (!axis) return {};
  Split split{std::vector(cut, *axis), std::vector(outputs.size(), *axis)};
  split.input_axes.resize(inputs.size(), Split::kWhole);
  return {split};
}

Splits SplitsOfSum(InputSpecs inputs, size_t cut, int row_axes, int sum, bool descending) {
  Splits splits = SplitsOfRows(inputs, {}, cut, row_axes);
  for (Split& split : splits) {
    split.output_axes = {Split::kWhole};
    split.order = OrderOfParts(descending);
    split.sum = sum;
  }
  return splits;
}

}  // namespace tally::internal
