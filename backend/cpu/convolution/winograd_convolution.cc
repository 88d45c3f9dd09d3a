// Each pass transforms a block of tiles at a time, and takes a GatheredProduct for each point.

#include "tally/backend/cpu/convolution/convolve.h"

#include <algorithm>

#include "tally/backend/cpu/convolution/image_bands.h"
#include "tally/backend/cpu/convolution/winograd_transforms.h"
#include "tally/backend/cpu/gemm/gathered_product.h"

namespace tally::internal {
namespace {

constexpr int64_t kFilterTaps = 9;

// `images`, under the tiles that cover `outputs`.
TiledImages TilesOf(const TensorView& images, const TensorView& outputs, int64_t top = 0,
                    int64_t left = 0) {
  return {.data = images.As<float>(),
          .batch = images.shape[0],
          .height = images.shape[2],
          .width = images.shape[3],
          .pixel_stride = images.shape[1],
          .channels = images.shape[1],
          .top = top,
          .left = left,
          .tiles_down = DivideUp(outputs.shape[2], 2),
          .tiles_across = DivideUp(outputs.shape[3], 2)};
}

int64_t TileCount(const TensorView& outputs) {
  return outputs.shape[0] * DivideUp(outputs.shape[2], 2) * DivideUp(outputs.shape[3], 2);
}

// PointMatrices for each task. They are an odd number of cache lines apart, so that the points of
// a tile do not evict each other.
class PointArrays {
 public:
  PointArrays(WorkspaceCutter& workspace, int64_t tasks, int64_t rows, int64_t columns)
      : row_stride_(WholePanels(columns)),
        point_stride_((rows * row_stride_) | kPanelColumns),
        data_(workspace.Take<float>(tasks * size())) {}

  int64_t row_stride() const { return row_stride_; }
  int64_t size() const { return kTilePoints * point_stride_; }
  PointMatrices operator[](int64_t task) const {
    return {data_ + task * size(), point_stride_, row_stride_};
  }

 private:
  int64_t row_stride_, point_stride_;
  float* data_;
};

// Transforms wait for memory, and products leave it idle. So the product at each point fetches a
// share of the pixels that the next block will be the first to touch.
class NextPixels {
 public:
  // For `count` tiles from `tile` on, which are `side` pixels high.
  NextPixels(const TiledImages& images, int64_t side, int64_t tile, int64_t count)
      : data_(images.data),
        size_(images.batch * images.height * images.width * images.pixel_stride),
        share_(WholePanels(count * 4 * images.pixel_stride / kTilePoints)) {
    const int64_t row = tile / images.tiles_across;
    const int64_t y = row / images.tiles_down * images.height + row % images.tiles_down * 2 +
                      images.top + side - 1;
    const int64_t pixel = y * images.width + tile % images.tiles_across * 4;
    first_ = std::max<int64_t>(pixel, 0) * images.pixel_stride;
  }

  void Fetch(int64_t point) const {
    const int64_t end = std::min(first_ + (point + 1) * share_, size_);
    for (int64_t i = first_ + point * share_; i < end; i += kPanelColumns) {
      __builtin_prefetch(data_ + i, /*rw=*/0, /*locality=*/2);
      asm volatile("");  // Else GCC may drop a function that only prefetches.
    }
  }

 private:
  const float* data_;
  int64_t size_, share_, first_;
};

// The offsets 0, step, 2 step, ...
std::span<const int64_t> Multiples(int64_t* table, int64_t count, int64_t step) {
  FillMultiples(table, count, step);
  return {table, table + count};
}

// At each point, to [tiles, outputs] = from [tiles, inputs] by filters [inputs, outputs]. The
// input's gradient is such a convolution too: of y, by filters that are turned around.
class WinogradImagePass {
 public:
  WinogradImagePass(const Convolution& conv, WorkspaceCutter& workspace)
      : conv_(conv),
        forward_(conv.pass == Convolution::Pass::kForward),
        from_(forward_ ? TilesOf(conv.x, conv.y, -conv.rows.padding, -conv.columns.padding)
                       : TilesOf(conv.y, conv.x, conv.rows.padding - 2, conv.columns.padding - 2)),
        to_(TilesOf(conv.result(), conv.result())),
        tiles_(TileCount(conv.result())),
        blocks_(DivideUp(tiles_, kBlockTiles)),
        slices_(std::min(WorthwhileSlices(conv), blocks_)),
        filters_(workspace, 1, from_.channels, to_.channels),
        inputs_(workspace, slices_, kBlockTiles, from_.channels),
        outputs_(workspace, slices_, kBlockTiles, to_.channels),
        biases_(workspace.Take<float>(2 * outputs_.row_stride())),
        tables_(workspace.Take<int64_t>(2 * kBlockTiles + from_.channels)) {}

  void Run(const Parallel& parallel) const {
    const GatheredProduct shared{
        .rows = Multiples(tables_, kBlockTiles, inputs_.row_stride()),
        .depth = Multiples(tables_ + 2 * kBlockTiles, from_.channels, 1),
        .b_row_stride = kPanelColumns,
        .b_panel_stride = kPanelColumns * from_.channels,
        .columns = to_.channels,
        .c_rows = Multiples(tables_ + kBlockTiles, kBlockTiles, outputs_.row_stride()).data()};
    std::fill_n(biases_, 2 * outputs_.row_stride(), 0.0F);
    if (conv_.bias != nullptr) std::copy_n(static_cast<float*>(conv_.bias), to_.channels, biases_);
    ForEachPanel(to_.channels, from_.channels * kTilePoints, parallel,
                 [this](int64_t first, int64_t count) { PackFilters(first, count); });
    parallel.For(slices_, [&](int64_t slice) {
      const int64_t end = tiles_ * (slice + 1) / slices_;
      for (int64_t tile = tiles_ * slice / slices_; tile < end; tile += kBlockTiles) {
        ConvolveBlock(slice, tile, std::min(tile + kBlockTiles, end), shared);
      }
    });
  }

 private:
  static constexpr int64_t kBlockTiles = 18;  // Whole tiles of a GatheredProduct.

  void PackFilters(int64_t first, int64_t count) const {
    const Strides& strides = conv_.weight.strides;
    const int64_t output_stride = strides[forward_ ? 0 : 1];
    const PointMatrices filters = filters_[0];
    for (int64_t input = 0; input < from_.channels; ++input) {
      const float* filter =
          conv_.weight.As<float>() + first * output_stride + input * strides[forward_ ? 1 : 0];
      float taps[kFilterTaps * kPanelColumns];
      for (int64_t tap = 0; tap < kFilterTaps; ++tap) {
        GatherPanel(filter + tap / 3 * strides[2] + tap % 3 * strides[3], output_stride, count,
                    taps + (forward_ ? tap : kFilterTaps - 1 - tap) * kPanelColumns);
      }
      FiltersToPoints(taps, filters.data + first * from_.channels + input * kPanelColumns,
                      filters.point_stride);
    }
  }

  void ConvolveBlock(int64_t slice, int64_t begin, int64_t end, GatheredProduct product) const {
    InputsToPoints(from_, begin, end, inputs_[slice]);
    product.rows = product.rows.first(end - begin);
    const NextPixels next_inputs(from_, 4, end, kBlockTiles);
    const NextPixels outputs(to_, 2, begin, kBlockTiles);
    for (int64_t point = 0; point < kTilePoints; ++point) {
      next_inputs.Fetch(point);
      outputs.Fetch(point);
      product.a = inputs_[slice][point];
      product.b = filters_[0][point];
      product.c = outputs_[slice][point];
      StoreProduct(product, point == kBiasPoint ? biases_ : biases_ + outputs_.row_stride());
    }
    PointsToOutputs(to_, begin, end, outputs_[slice]);
  }

  const Convolution& conv_;
  bool forward_;
  TiledImages from_, to_;
  int64_t tiles_, blocks_, slices_;
  PointArrays filters_, inputs_, outputs_;  // The filters are packed panel after panel.
  float* biases_;                           // Then as many zeros, for the other points.
  int64_t* tables_;
};

// At each point, sums [inputs, outputs] = x [inputs, tiles] by y [tiles, outputs], with the bias's
// in a last row. A task has a slice of the tiles and a part of the outputs.
class WinogradWeightPass {
 public:
  WinogradWeightPass(const Convolution& conv, WorkspaceCutter& workspace)
      : conv_(conv),
        x_(TilesOf(conv.x, conv.y, -conv.rows.padding, -conv.columns.padding)),
        y_(TilesOf(conv.y, conv.y)),
        tiles_(TileCount(conv.y)),
        part_size_(std::max(WholePanels(DivideUp(y_.channels, WorthwhileSlices(conv))),
                            std::min(kLeastPartSize, WholePanels(y_.channels)))),
        parts_(DivideUp(y_.channels, part_size_)),
        slices_(std::min(WorthwhileWeightSlices(conv), WorthwhileSlices(conv) / parts_)),
        inputs_(workspace, slices_ * parts_, kBlockTiles, x_.channels),
        outputs_(workspace, slices_ * parts_, kBlockTiles, part_size_),
        sums_(workspace, slices_ * parts_, x_.channels + 1, part_size_),
        tables_(workspace.Take<int64_t>(2 * x_.channels + kBlockTiles)) {}

  void Run(const Parallel& parallel) const {
    const int64_t inputs = x_.channels;
    const GatheredProduct shared{
        .rows = Multiples(tables_, inputs, 1),
        .depth = Multiples(tables_ + 2 * inputs, kBlockTiles, inputs_.row_stride()),
        .b_row_stride = part_size_,
        .b_panel_stride = kPanelColumns,
        .c_rows = Multiples(tables_ + inputs, inputs, part_size_).data()};
    parallel.For(slices_ * parts_, [&](int64_t task) { Sum(task, shared); });
    AddSlices(sums_[0].data, parts_ * sums_.size(), slices_, parts_ * sums_.size(), parallel);
    ForEachPanel(y_.channels, inputs * kTilePoints, parallel,
                 [this](int64_t first, int64_t count) { Unpack(first, count); });
  }

 private:
  static constexpr int64_t kBlockTiles = 32;
  static constexpr int64_t kLeastPartSize = 64;  // Each part transforms x again.

  void Sum(int64_t task, GatheredProduct product) const {
    const int64_t slice = task / parts_;
    const int64_t first_output = task % parts_ * part_size_;
    TiledImages y = y_;
    y.data += first_output;
    product.columns = y.channels = std::min(part_size_, y_.channels - first_output);
    std::fill_n(sums_[task].data, sums_.size(), 0.0F);
    const int64_t end = tiles_ * (slice + 1) / slices_;
    for (int64_t tile = tiles_ * slice / slices_; tile < end; tile += kBlockTiles) {
      const int64_t count = std::min(kBlockTiles, end - tile);
      InputsToPoints(x_, tile, tile + count, inputs_[task]);
      OutputGradientsToPoints(y, tile, tile + count, outputs_[task]);
      product.depth = product.depth.first(count);
      const NextPixels next_x(x_, 4, tile + count, kBlockTiles);
      const NextPixels next_y(y_, 2, tile + count, kBlockTiles);
      for (int64_t point = 0; point < kTilePoints; ++point) {
        next_x.Fetch(point);
        next_y.Fetch(point);
        product.a = inputs_[task][point];
        product.b = outputs_[task][point];
        product.c = sums_[task][point];
        AddProduct(product);
        if (point == kBiasPoint) AddRowsOfB(product, product.c + x_.channels * part_size_);
      }
    }
  }

  void Unpack(int64_t first, int64_t count) const {
    const PointMatrices sums = sums_[first / part_size_];
    const int64_t column = first % part_size_;
    float* filter = conv_.weight.As<float>() + first * conv_.patch_size();
    for (int64_t input = 0; input < x_.channels; ++input) {
      float taps[kFilterTaps * kPanelColumns];
      PointsToFilterGradients(sums.data + input * part_size_ + column, sums.point_stride, taps);
      for (int64_t tap = 0; tap < kFilterTaps; ++tap) {
        ScatterPanel(taps + tap * kPanelColumns, count, filter++, conv_.patch_size());
      }
    }
    if (conv_.bias == nullptr) return;
    std::copy_n(sums[kBiasPoint] + x_.channels * part_size_ + column, count,
                static_cast<float*>(conv_.bias) + first);
  }

  const Convolution& conv_;
  TiledImages x_, y_;
  int64_t tiles_, part_size_, parts_, slices_;
  PointArrays inputs_, outputs_, sums_;
  int64_t* tables_;
};

template <typename Use>
void WithWinogradPass(const Convolution& conv, WorkspaceCutter& workspace, Use use) {
  if (conv.pass == Convolution::Pass::kWeightGradient) {
    return use(WinogradWeightPass(conv, workspace));
  }
  use(WinogradImagePass(conv, workspace));
}

}  // namespace

bool SuitsWinograd(const Convolution& conv) {
  const auto suits = [](const ConvolutionAxis& axis) {
    return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1 &&
           std::min(axis.input, axis.output) >= 4;
  };
  return conv.winograd && suits(conv.rows) && suits(conv.columns) && conv.groups == 1 &&
         std::min(conv.group_inputs(), conv.group_outputs()) >= 12 && TileCount(conv.y) >= 16 &&
         HasChannelsLast(conv.x) && HasChannelsLast(conv.y);
}

size_t WinogradWorkspaceBytes(const Convolution& conv) {
  WorkspaceCutter sizes;
  WithWinogradPass(conv, sizes, [](const auto& /*pass*/) {});
  return sizes.bytes();
}

void ConvolveByWinograd(const Convolution& conv, std::span<std::byte> workspace,
                        const Parallel& parallel) {
  WorkspaceCutter cutter(workspace.data());
  WithWinogradPass(conv, cutter, [&](const auto& pass) { pass.Run(parallel); });
}

}  // namespace tally::internal
