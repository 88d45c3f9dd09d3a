// How the CPU divides passes that treat each channel apart. It follows from shapes and layouts
// alone, so sums are added in the same order on any number of threads.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tally/ops/norm/channels.h"

namespace tally::internal {

// A part of an array that one CPU task takes. Each of its columns lies within one channel.
struct ChannelTile {
  int64_t offset;  // Of its first element.
  int64_t column;  // Of that element, in the plan's rows.
  int64_t width;
  int64_t rows;
  int64_t row_stride;
};

// Memory is cut into rows that each run through all channels a whole number of times, and fill
// whole vectors if they can. So one loop serves every layout and count of channels.
struct ChannelPlan : ChannelSplit {
  static constexpr int64_t kMaxTileWidth = 1024;

  explicit ChannelPlan(const ChannelSplit& split);

  ChannelTile Tile(int64_t index) const;
  int64_t FirstChannel(const ChannelTile& tile) const { return tile.column / inner; }

  // For the sums of each tile, and the totals.
  size_t WorkspaceBytes() const {
    return (tiles * tile_channels + channels) * sizeof(TwoSums<double>);
  }

  int64_t row_length = 1;
  int64_t tiles_per_row = 1;
  int64_t tile_rows = 1;
  int64_t tile_channels = 0;  // The most that a tile meets.
  int64_t tiles = 0;          // What is left after the whole rows is the last of them.
};

}  // namespace tally::internal
