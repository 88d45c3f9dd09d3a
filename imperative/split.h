// How an operator says that a call can run in parts, which a graph does to fit a budget.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "tally/base/tensor_spec.h"

namespace tally::internal {

// One way to cut a call. If each cut axis is divided at the same fractions, and the call is made
// for each part, the CPU gives the bits of the whole call.
struct Split {
  static constexpr int kWhole = -1;  // In place of an axis: every part gets all of this operand.
  static constexpr int kNoSum = -1;

  enum class Order { kAny, kAscending, kDescending };

  // State, which a part takes from the one that ran before it. Both operands are whole.
  struct Carry {
    int input;
    int output;
  };

  std::vector<int> input_axes;
  std::vector<int> output_axes;
  Order order = Order::kAny;  // In which the parts must run.

  // If the outputs are sums over the cut axis, the first of the inputs in which the accumulating
  // form takes the sums so far. It is just past the inputs of a call that does not accumulate.
  int sum = kNoSum;

  std::vector<Carry> carries;
  int64_t least_length = 1;  // Of a part, along the cut axis of the first operand that has one.
};

using Splits = std::vector<Split>;

// Units `begin` to `end`, out of `units`, of a call. That number divides the size of each cut axis.
struct CallPart {
  // Where it begins, and how long it is, in `size` things that are cut in proportion.
  int64_t Offset(int64_t size) const { return size / units * begin; }
  int64_t Length(int64_t size) const { return size / units * (end - begin); }

  // `spec` with its `axis` cut to this part's length. The strides stay.
  TensorSpec Of(TensorSpec spec, int axis) const {
    if (axis == Split::kWhole) return spec;
    std::array<int64_t, Shape::kMaxRank> sizes{};
    std::ranges::copy(spec.shape.dims(), sizes.begin());
    sizes[axis] = Length(sizes[axis]);
    spec.shape = Shape(std::span(sizes).first(spec.shape.rank()));
    return spec;
  }

  const Split& split;
  std::span<const TensorSpec> inputs;  // Of the whole call, which may itself be a part.
  std::span<const TensorSpec> outputs;
  int64_t begin;
  int64_t end;
  int64_t units;
};

}  // namespace tally::internal
