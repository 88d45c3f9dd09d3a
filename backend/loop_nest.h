#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

#include "tally/base/tensor_spec.h"

namespace tally::internal {

// The fewest nested loops that walk arrays of one shape together, in the order that the output lies
// in memory. Loop 0 is the innermost, and one pass of it is a row. Operand 0 is the output.
struct LoopNest {
  static constexpr int kMaxOperands = 7;

  // The arrays are not empty.
  LoopNest(const TensorSpec& output, std::span<const TensorView> inputs);

  // Whether each element of `operand` lies right after the one visited before it.
  bool IsContiguous(int operand) const;

  // Where `operand` has the element that is visited at `position`.
  constexpr int64_t Offset(int operand, int64_t position) const {
    int64_t offset = 0;
    for (int loop = 0; loop < depth - 1; ++loop) {
      offset += position % sizes[loop] * strides[operand][loop];
      position /= sizes[loop];
    }
    return offset + position * strides[operand][depth - 1];
  }

  // Cuts the `count` positions from `first` into pieces of rows, and calls body(offset, done, size)
  // for each: where in `operand` it starts, how many elements came before it, and how many it has.
  template <typename Body>
  void ForEachPiece(int operand, int64_t first, int64_t count, const Body& body) const;

  int depth = 0;  // At least 1.
  std::array<int64_t, Shape::kMaxRank> sizes{};
  std::array<Strides, kMaxOperands> strides{};  // By operand, then by loop.
};

// Where an operand of a nest starts, and the type of its elements.
struct LoopOperand {
  void* data;
  DType dtype;
};

using LoopOperands = std::array<LoopOperand, LoopNest::kMaxOperands>;

LoopOperands OperandsOf(const TensorView& output, std::span<const TensorView> inputs);

// Positions in a nest: `rows` ranges of `width`, which start `row_stride` apart.
struct LoopRows {
  int64_t first = 0;
  int64_t width = 0;
  int64_t rows = 1;
  int64_t row_stride = 0;
};

template <typename Body>
void LoopNest::ForEachPiece(int operand, int64_t first, int64_t count, const Body& body) const {
  const Strides& steps = strides[operand];
  std::array<int64_t, Shape::kMaxRank> index{};
  int64_t row = 0;
  for (int loop = 0; loop < depth; ++loop) {
    index[loop] = first % sizes[loop];
    first /= sizes[loop];
    if (loop > 0) row += index[loop] * steps[loop];
  }
  for (int64_t done = 0; done < count; index[0] = 0) {
    const int64_t size = std::min(count - done, sizes[0] - index[0]);
    body(row + index[0] * steps[0], done, size);
    done += size;
    for (int loop = 1; loop < depth; ++loop) {
      row += steps[loop];
      if (++index[loop] < sizes[loop]) break;
      row -= sizes[loop] * steps[loop];
      index[loop] = 0;
    }
  }
}

}  // namespace tally::internal
