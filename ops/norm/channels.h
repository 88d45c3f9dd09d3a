// What the plans of both backends start from.
#pragma once

#include <cstdint>

#include "tally/base/tensor_spec.h"

namespace tally::internal {

// Memory as [outer, channels, inner]. With channels last, `inner` is one.
struct ChannelSplit {
  // Of a dense array whose channels are axis 1.
  static ChannelSplit Of(const TensorSpec& spec) {
    const int64_t channels = spec.shape[1];
    if (spec.size() == 0) return {.channels = channels};
    const int64_t inner = channels == 1 ? 1 : spec.strides[1];
    return {.outer = spec.size() / (channels * inner), .channels = channels, .inner = inner};
  }

  constexpr int64_t per_channel() const { return outer * inner; }
  constexpr int64_t size() const { return per_channel() * channels; }

  int64_t outer = 0;
  int64_t channels = 0;
  int64_t inner = 1;
};

// A normalization always needs two sums over the same elements.
template <typename V>
struct TwoSums {
  constexpr TwoSums operator+(const TwoSums& other) const {
    return {first + other.first, second + other.second};
  }

  V first;
  V second;
};

}  // namespace tally::internal
