#pragma once

#include <cstdint>

#include "tally/base/tensor_spec.h"

namespace tally::internal {

// Some axes of an array, outermost first. Neighbours that step evenly through memory are merged.
class AxisWalk {
 public:
  void Append(int64_t size, int64_t stride) {
    if (size == 1) return;
    if (size_ == 1 || strides_[last_] == size * stride) {
      sizes_[last_] *= size;
    } else {
      sizes_[++last_] = size;
    }
    strides_[last_] = stride;
    size_ *= size;
  }

  constexpr int64_t size() const { return size_; }

  // Of the innermost axis.
  constexpr int64_t run_length() const { return sizes_[last_]; }
  constexpr int64_t run_stride() const { return strides_[last_]; }

  constexpr int64_t Offset(int64_t index) const {
    int64_t offset = 0;
    for (int axis = last_; axis > 0; --axis) {
      offset += index % sizes_[axis] * strides_[axis];
      index /= sizes_[axis];
    }
    return offset + index * strides_[0];
  }

 private:
  int last_ = 0;
  int64_t size_ = 1;
  Strides sizes_{1};
  Strides strides_{};
};

}  // namespace tally::internal
