// The usual ways to cut a call. Rows lie along the first `row_axes` axes of the first `cut` inputs,
// and every part gets the other inputs whole.
#pragma once

#include <cstddef>
#include <optional>

#include "tally/imperative/operator.h"

namespace tally::internal {

// The first of `count` axes that can be divided. Its parts are runs in row-major order.
std::optional<int> OutermostAxis(const Shape& shape, int count);

// Each row of the outputs depends only on that row of the inputs. Gives at most one way.
Splits SplitsOfRows(InputSpecs inputs, InputSpecs outputs, size_t cut, int row_axes);

// The only output is a sum over the rows, and input `sum` is the sum so far. Gives at most one way.
Splits SplitsOfSum(InputSpecs inputs, size_t cut, int row_axes, int sum, bool descending = false);

inline Split::Order OrderOfParts(bool descending) {
  return descending ? Split::Order::kDescending : Split::Order::kAscending;
}

// The shape of a part's first output.
inline Shape ResultShapeOf(const CallPart& part) {
  return part.Of(part.outputs[0], part.split.output_axes[0]).shape;
}

}  // namespace tally::internal
