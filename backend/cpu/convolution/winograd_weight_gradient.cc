// Winograd's gradient of the weight and the bias.

#include <algorithm>

#include "tally/backend/cpu/convolution/winograd_tiles.h"
#include "tally/backend/cpu/gemm/gathered_product.h"

namespace tally::internal {
namespace {

// At each point, sums [inputs, outputs] = x [inputs, tiles] by y [tiles, outputs]. A task has a
// slice of the tiles and a square of the sums, which stays in the cache. It leaves them as taps.
class WinogradWeightPass {
 public:
  WinogradWeightPass(const Convolution& conv, WorkspaceCutter& workspace)
      : conv_(conv),
        side_(TileSide(conv)),
        x_(TilesOf(conv.x, conv.y, side_, -conv.rows.padding, -conv.columns.padding)),
        y_(TilesOf(conv.y, conv.y, side_)),
        rows_(std::min(kPartColumns, x_.channels)),
        columns_(std::min(kPartColumns, WholePanels(y_.channels))),
        across_(DivideUp(y_.channels, columns_)),
        squares_(DivideUp(x_.channels, rows_) * across_),
        panel_size_((conv.patch_size() + 1) * kPanelColumns),
        slice_size_(DivideUp(y_.channels, kPanelColumns) * panel_size_),
        slices_(std::min(DivideUp(MostSlots(), squares_), MostWeightSlices(conv))),
        slots_(std::min(MostSlots(), slices_ * squares_)),
        inputs_(workspace, PointArrays::kByRow, side_, slots_, kBlock, rows_),
        outputs_(workspace, PointArrays::kByRow, side_, slots_, kBlock, columns_),
        sums_(workspace, PointArrays::kByPoint, side_, slots_, rows_, columns_),
        taps_(workspace.Take<float>(slices_ * slice_size_)),
        tables_(workspace.Take<int64_t>(2 * rows_ + kBlock)) {}

  void Run(const Parallel& parallel) const {
    const GatheredProduct shared{
        .rows = FillMultiples(tables_, rows_, 1),
        .depth = FillMultiples(tables_ + 2 * rows_, kBlock, inputs_.row_stride()),
        .b_row_stride = outputs_.row_stride(),
        .b_panel_stride = kPanelColumns,
        .c_rows = FillMultiples(tables_ + rows_, rows_, columns_).data()};
    ForEachInSlots(slices_ * squares_, slots_, parallel, [&](int64_t task, int64_t slot) {
      const int64_t square = task % squares_;
      Sum(task / squares_, square / across_ * rows_, square % across_ * columns_, slot, shared);
    });
    AddSlices(taps_, slice_size_, slices_, slice_size_, parallel);
    ForEachPanel(y_.channels, conv_.patch_size(), parallel,
                 [this](int64_t first, int64_t count) { Unpack(first, count); });
  }

 private:
  static constexpr int64_t kBlock = 24;

  int64_t MostSlots() const {
    const int64_t points = rows_ * columns_ + kBlock * (rows_ + columns_);
    return MostSlices(conv_, PointCount(side_) * points + slice_size_ / squares_);
  }

  // A panel for each tap of each input, and then one for the biases.
  float* TapsOf(int64_t slice, int64_t output) const {
    return taps_ + slice * slice_size_ + output / kPanelColumns * panel_size_;
  }

  void Sum(int64_t slice, int64_t input, int64_t output, int64_t slot,
           GatheredProduct product) const {
    const TiledImages x = x_.Channels(input, rows_);
    const TiledImages y = y_.Channels(output, columns_);
    PointMatrices sums = sums_[slot];
    float biases[kPartColumns] = {};
    std::fill_n(sums.data, sums_.size(), 0.0F);
    product.rows = product.rows.first(x.channels);
    product.columns = y.channels;
    const int64_t end = y.tiles() * (slice + 1) / slices_;
    for (int64_t tile = y.tiles() * slice / slices_; tile < end; tile += kBlock) {
      const int64_t count = std::min(kBlock, end - tile);
      InputsToPoints(x, tile, tile + count, inputs_[slot]);
      OutputGradientsToPoints(y, tile, tile + count, outputs_[slot], biases);
      product.depth = product.depth.first(count);
      NextPixels next_x(x_, side_ + 2, tile + count, kBlock, PointCount(side_));
      NextPixels next_y(y_, side_, tile + count, kBlock, PointCount(side_));
      for (int64_t point = 0; point < PointCount(side_); ++point) {
        if (squares_ == 1) {
          next_x.Fetch();
          next_y.Fetch();
        }
        product.a = inputs_[slot][point];
        product.b = outputs_[slot][point];
        product.c = sums[point];
        AddProduct(product);
      }
    }
    for (int64_t i = 0; i < y.channels; i += kPanelColumns, sums.data += kPanelColumns) {
      float* taps = TapsOf(slice, output + i);
      PointsToFilterGradients(side_, sums, x.channels, taps + input * kFilterTaps * kPanelColumns);
      if (input == 0) std::copy_n(biases + i, kPanelColumns, taps + panel_size_ - kPanelColumns);
    }
  }

  void Unpack(int64_t first, int64_t count) const {
    const float* taps = TapsOf(0, first);
    const int64_t size = conv_.patch_size();
    const MixedOutput filters = ElementsOf(conv_.weight) + first * size;
    for (int64_t tap = 0; tap < size; ++tap) {
      ScatterPanel(taps + tap * kPanelColumns, count, filters + tap, size);
    }
    ScatterBiases(conv_, taps + size * kPanelColumns, first, count);
  }

  const Convolution& conv_;
  int64_t side_;
  TiledImages x_, y_;
  int64_t rows_, columns_, across_, squares_, panel_size_, slice_size_, slices_, slots_;
  PointArrays inputs_, outputs_, sums_;
  float* taps_;
  int64_t* tables_;
};

}  // namespace

constexpr ConvolutionAlgorithm kWinogradWeightGradient =
    ConvolutionAlgorithm::Of<WinogradWeightPass>();

}  // namespace tally::internal
