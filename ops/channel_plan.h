// How passes that treat each channel apart are divided. It follows from shapes and layouts alone,
// so sums are added in the same order on any number of threads.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tally/backend/gpu_grid.h"
#include "tally/base/tensor_spec.h"

namespace tally::internal {

// Memory as [outer, channels, inner]. With channels last, `inner` is one.
struct ChannelSplit {
  // Of a dense array whose channels are axis 1.
  static ChannelSplit Of(const TensorSpec& spec);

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

// For a GPU, where a team sums a part of one channel.
struct GpuChannelPlan : ChannelSplit {
  explicit GpuChannelPlan(const ChannelSplit& split);

  size_t WorkspaceBytes() const {
    return parts > 1 ? parts * channels * sizeof(TwoSums<double>) : 0;
  }

  Teams teams;
  int64_t tiles = 0;  // Of as many channels as a block has teams.
  int64_t parts = 1;  // They take a channel's elements in turns.
};

}  // namespace tally::internal
