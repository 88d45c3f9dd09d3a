// What Winograd's passes share. Each transforms a block of tiles at a time, and takes a
// GatheredProduct for each point.
#pragma once

#include <algorithm>
#include <cstdint>

#include "tally/backend/convolution.h"
#include "tally/backend/cpu/convolution/panels.h"
#include "tally/backend/cpu/convolution/slices.h"
#include "tally/backend/cpu/convolution/winograd_transforms.h"
#include "tally/backend/cpu/prefetch.h"

namespace tally::internal {

extern const ConvolutionAlgorithm kWinogradWeightGradient;

inline constexpr int64_t kFilterTaps = 9;

inline int64_t TileCount(const TensorView& outputs, int64_t side) {
  return outputs.shape[0] * DivideUp(outputs.shape[2], side) * DivideUp(outputs.shape[3], side);
}

// Large tiles round more, and have more filter to transform, so they must be several and save a
// fifth of the products.
inline int64_t TileSide(const Convolution& conv) {
  const Convolution whole = conv.Whole();
  const int64_t tiles = TileCount(whole.y, 4);
  const bool saves = 5 * tiles * PointCount(4) <= 4 * TileCount(whole.y, 2) * PointCount(2);
  return saves && tiles >= 12 ? 4 : 2;
}

// `images`, under the tiles that cover `outputs`.
inline TiledImages TilesOf(const TensorView& images, const TensorView& outputs, int64_t side,
                           int64_t top = 0, int64_t left = 0) {
  return {.data = ElementsOf(images),
          .batch = images.shape[0],
          .height = images.shape[2],
          .width = images.shape[3],
          .pixel_stride = images.shape[1],
          .channels = images.shape[1],
          .top = top,
          .left = left,
          .side = side,
          .tiles_down = DivideUp(outputs.shape[2], side),
          .tiles_across = DivideUp(outputs.shape[3], side)};
}

// Several PointMatrices.
class PointArrays {
 public:
  enum Order { kByPoint, kByRow };  // Which is outermost in memory.

  PointArrays(WorkspaceCutter& workspace, Order order, int64_t side, int64_t count, int64_t rows,
              int64_t columns)
      : row_stride_(WholePanels(columns)), point_stride_(row_stride_) {
    if (order == kByPoint) {
      point_stride_ = OddLines(rows * row_stride_);
      size_ = PointCount(side) * point_stride_;
    } else {
      row_stride_ = OddLines(PointCount(side) * point_stride_);
      size_ = rows * row_stride_;
    }
    data_ = workspace.Take<float>(count * size_);
  }

  int64_t row_stride() const { return row_stride_; }
  int64_t size() const { return size_; }
  PointMatrices operator[](int64_t index) const {
    return {data_ + index * size_, point_stride_, row_stride_};
  }

 private:
  // A panel is a cache line, so setting its bit adds one to an even number of them. What lies along
  // a stride of an odd number does not evict itself.
  static int64_t OddLines(int64_t whole_panels) { return whole_panels | kPanelColumns; }

  int64_t row_stride_, point_stride_, size_;
  float* data_;
};

// Transforms wait for memory, and products leave it idle. So each product fetches a share of the
// pixels that the next block will be the first to touch.
class NextPixels {
 public:
  // For `count` tiles from `tile` on, which are `height` pixels high.
  NextPixels(const TiledImages& images, int64_t height, int64_t tile, int64_t count, int64_t shares)
      : data_(images.data),
        size_(images.batch * images.height * images.width * images.pixel_stride),
        share_(WholePanels(count * images.side * images.side * images.pixel_stride / shares)) {
    const int64_t row = tile / images.tiles_across;
    const int64_t y = row / images.tiles_down * images.height +
                      row % images.tiles_down * images.side + images.top + height - images.side;
    const int64_t pixel = y * images.width + tile % images.tiles_across * images.side * images.side;
    next_ = std::max<int64_t>(pixel, 0) * images.pixel_stride;
  }

  void Fetch() {
    VisitElements(data_, [this](const auto* data) {
      PrefetchElements(data, next_, std::min(next_ + share_, size_));
    });
    next_ += share_;
  }

 private:
  MixedInput data_;
  int64_t size_, share_, next_;
};

}  // namespace tally::internal
