// Winograd's minimal filtering, F(2 x 2, 3 x 3) and F(4 x 4, 3 x 3). A square tile of outputs, the
// inputs under it and a filter are each transformed to points, where convolving them is multiplying
// point by point: 16 products in place of 36, or 36 in place of 144.
#pragma once

#include <algorithm>
#include <cstdint>

#include "tally/backend/cpu/gemm/mixed_gemm.h"

namespace tally::internal {

// `side` is that of a tile of outputs: 2 or 4.
constexpr int64_t PointCount(int64_t side) { return (side + 2) * (side + 2); }

// Images with channels last. Tiles start `side` pixels apart, and are numbered row by row through
// the batch. Whatever they overhang reads as zero and is not written.
struct TiledImages {
  int64_t tiles() const { return batch * tiles_down * tiles_across; }

  // At most `count` of the channels.
  TiledImages Channels(int64_t first, int64_t count) const {
    TiledImages part = *this;
    part.data += first;
    part.channels = std::min(count, channels - first);
    return part;
  }

  MixedOutput data;
  int64_t batch, height, width, pixel_stride, channels;
  int64_t top, left;  // Of an image's first tile.
  int64_t side, tiles_down, tiles_across;
};

// A matrix for each point, with a row for each tile. Rows are accessed in whole panels.
struct PointMatrices {
  float* operator[](int64_t point) const { return data + point * point_stride; }
  PointMatrices From(int64_t row) const {
    return {data + row * row_stride, point_stride, row_stride};
  }

  float* data;
  int64_t point_stride, row_stride;
};

// These go between the tiles [begin, end) and the first rows of `points`. The second adds `biases`
// to each pixel, and the third adds each pixel to `bias_sums`. Both are whole panels.
void InputsToPoints(const TiledImages& images, int64_t begin, int64_t end,
                    const PointMatrices& points);
void PointsToOutputs(const TiledImages& images, int64_t begin, int64_t end,
                     const PointMatrices& points, const float* biases);
void OutputGradientsToPoints(const TiledImages& images, int64_t begin, int64_t end,
                             const PointMatrices& points, float* bias_sums);

// These go between a panel for each of the 9 taps of `count` filters, one after another, and a
// panel in each of the first rows of `points`. A `turned` filter has its taps in reverse.
void FiltersToPoints(int64_t side, const float* taps, int64_t count, bool turned,
                     const PointMatrices& points);
void PointsToFilterGradients(int64_t side, const PointMatrices& points, int64_t count, float* taps);

}  // namespace tally::internal
