#pragma once

#include <cstddef>
#include <cstdint>

#include "tally/backend/gpu_grid.h"
#include "tally/ops/norm/channels.h"

namespace tally::internal {

// How a GPU divides sums over channels: a team sums a part of one channel.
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
