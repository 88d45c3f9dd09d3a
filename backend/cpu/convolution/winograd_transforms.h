// Winograd's minimal filtering, F(2 x 2, 3 x 3). A tile of 2 x 2 outputs, the 4 x 4 inputs under it
// and a filter are each transformed to 16 points, where convolving them is multiplying point by
// point: 16 products in place of 36.
#pragma once

#include <cstdint>

namespace tally::internal {

inline constexpr int64_t kTilePoints = 16;

// This point of an output tile counts once for each pixel, as a bias does.
inline constexpr int64_t kBiasPoint = 5;

// Images with channels last. Tiles start two pixels apart, and are numbered row by row through the
// batch. Whatever they overhang reads as zero and is not written.
struct TiledImages {
  float* data;
  int64_t batch, height, width, pixel_stride, channels;
  int64_t top, left;  // Of an image's first tile.
  int64_t tiles_down, tiles_across;
};

// A matrix for each point, with a row for each tile. Rows are accessed in whole panels.
struct PointMatrices {
  float* operator[](int64_t point) const { return data + point * point_stride; }

  float* data;
  int64_t point_stride, row_stride;
};

// These go between the tiles [begin, end) and the first rows of `points`.
void InputsToPoints(const TiledImages& images, int64_t begin, int64_t end,
                    const PointMatrices& points);
void PointsToOutputs(const TiledImages& images, int64_t begin, int64_t end,
                     const PointMatrices& points);
void OutputGradientsToPoints(const TiledImages& images, int64_t begin, int64_t end,
                             const PointMatrices& points);

// These go between a panel for each of a filter's 9 taps, and a panel for each point.
void FiltersToPoints(const float* taps, float* points, int64_t point_stride);
void PointsToFilterGradients(const float* points, int64_t point_stride, float* taps);

}  // namespace tally::internal
