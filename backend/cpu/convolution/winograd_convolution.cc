// Each pass transforms a block of tiles at a time, and takes a GatheredProduct for each point.

#include "tally/backend/cpu/convolution/convolve.h"

#include <algorithm>

#include "tally/backend/cpu/convolution/panels.h"
#include "tally/backend/cpu/convolution/slices.h"
#include "tally/backend/cpu/convolution/winograd_transforms.h"
#include "tally/backend/cpu/gemm/gathered_product.h"

namespace tally::internal {
namespace {

constexpr int64_t kFilterTaps = 9;

int64_t TileCount(const TensorView& outputs, int64_t side) {
  return outputs.shape[0] * DivideUp(outputs.shape[2], side) * DivideUp(outputs.shape[3], side);
}

// Large tiles round more, and have more filter to transform, so they must be several and save a
// fifth of the products.
int64_t TileSide(const Convolution& conv) {
  const Convolution whole = conv.Whole();
  const int64_t tiles = TileCount(whole.y, 4);
  const bool saves = 5 * tiles * PointCount(4) <= 4 * TileCount(whole.y, 2) * PointCount(2);
  return saves && tiles >= 12 ? 4 : 2;
}

// `images`, under the tiles that cover `outputs`.
TiledImages TilesOf(const TensorView& images, const TensorView& outputs, int64_t side,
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

// Several PointMatrices. The outer stride is an odd number of cache lines, so that what lies along
// it does not evict itself.
class PointArrays {
 public:
  enum Order { kByPoint, kByRow };  // Which is outermost in memory.

  PointArrays(WorkspaceCutter& workspace, Order order, int64_t side, int64_t count, int64_t rows,
              int64_t columns)
      : row_stride_(WholePanels(columns)), point_stride_(row_stride_) {
    if (order == kByPoint) {
      point_stride_ = (rows * row_stride_) | kPanelColumns;
      size_ = PointCount(side) * point_stride_;
    } else {
      row_stride_ = (PointCount(side) * point_stride_) | kPanelColumns;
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
  int64_t row_stride_, point_stride_, size_;
  float* data_;
};

void PrefetchElements(MixedInput data, int64_t begin, int64_t end) {
  VisitElements(data, [=]<typename T>(const T* elements) {
    for (int64_t i = begin; i < end; i += kCpuAlignment / sizeof(T)) {
      __builtin_prefetch(elements + i, /*rw=*/0, /*locality=*/2);
      asm volatile("");  // Else GCC may drop a function that only prefetches.
    }
  });
}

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
    PrefetchElements(data_, next_, std::min(next_ + share_, size_));
    next_ += share_;
  }

 private:
  MixedInput data_;
  int64_t size_, share_, next_;
};

// At each point, to [tiles, outputs] = from [tiles, inputs] by filters [inputs, outputs]. The
// input's gradient is such a convolution too: of y, by filters that are turned around.
//
// The smaller factor is transformed first, and the other a little at a time, in the cache. The two
// orders give the same bits.
struct WinogradImages {
  explicit WinogradImages(const Convolution& conv)
      : conv(conv),
        forward(conv.pass == Convolution::Pass::kForward),
        side(TileSide(conv)),
        from(forward
                 ? TilesOf(conv.x, conv.y, side, -conv.rows.padding, -conv.columns.padding)
                 : TilesOf(conv.y, conv.x, side, conv.rows.padding - 2, conv.columns.padding - 2)),
        to(TilesOf(conv.result(), conv.result(), side)),
        parts(DivideUp(to.channels, kPartColumns)),
        part_size(std::min(kPartColumns, to.channels)) {}

  bool HasFewTiles() const { return to.tiles() <= to.channels && parts >= 4; }

  MixedInput Filter(int64_t output, int64_t input) const {
    return ElementsOf(conv.weight) + (output * output_stride() + input * input_stride());
  }
  int64_t output_stride() const { return conv.weight.strides[forward ? 0 : 1]; }
  int64_t input_stride() const { return conv.weight.strides[forward ? 1 : 0]; }

  // Transforms a part's filters for the inputs [begin, end) into the first rows of panels that are
  // `depth` rows apart.
  void PackFilters(int64_t part, int64_t begin, int64_t end, float* points, int64_t point_stride,
                   int64_t depth) const {
    constexpr int64_t kInputs = 16;
    alignas(kCpuAlignment) float taps[kInputs * kFilterTaps * kPanelColumns];
    const int64_t last = std::min((part + 1) * kPartColumns, to.channels);
    for (int64_t output = part * kPartColumns; output < last; output += kPanelColumns) {
      for (int64_t input = begin; input < end; input += kInputs) {
        const int64_t inputs = std::min(kInputs, end - input);
        GatherTaps(Filter(output, input), std::min(kPanelColumns, last - output), inputs, taps);
        RoundPackedWeights(conv, taps, inputs * kFilterTaps * kPanelColumns);
        FiltersToPoints(side, taps, inputs, /*turned=*/!forward,
                        {points + (input - begin) * kPanelColumns, point_stride, kPanelColumns});
      }
      points += depth * kPanelColumns;
    }
  }

  void GatherTaps(MixedInput filter, int64_t outputs, int64_t inputs, float* taps) const {
    const Strides& strides = conv.weight.strides;
    const bool taps_adjoin = strides[2] == 3 && strides[3] == 1;
    if (taps_adjoin && input_stride() == kFilterTaps) {
      return TransposeToPanel(filter, output_stride(), outputs, inputs * kFilterTaps, taps);
    }
    for (int64_t input = 0; input < inputs; ++input) {
      const MixedInput first = filter + input * input_stride();
      float* panels = taps + input * kFilterTaps * kPanelColumns;
      if (taps_adjoin) TransposeToPanel(first, output_stride(), outputs, kFilterTaps, panels);
      for (int64_t tap = 0; !taps_adjoin && tap < kFilterTaps; ++tap) {
        GatherPanel(first + tap / 3 * strides[2] + tap % 3 * strides[3], output_stride(), outputs,
                    panels + tap * kPanelColumns);
      }
    }
  }

  // A product of `tiles` rows and `depth` inputs, but for its operands and columns.
  static GatheredProduct Product(int64_t tiles, int64_t depth, const PointArrays& inputs,
                                 const PointArrays& outputs, int64_t* tables) {
    return {.rows = FillMultiples(tables, tiles, inputs.row_stride()),
            .depth = FillMultiples(tables + 2 * tiles, depth, 1),
            .b_row_stride = kPanelColumns,
            .b_panel_stride = kPanelColumns * depth,
            .c_rows = FillMultiples(tables + tiles, tiles, outputs.row_stride()).data()};
  }

  TiledImages Part(int64_t part) const { return to.Channels(part * kPartColumns, kPartColumns); }

  void StorePart(int64_t part, int64_t begin, int64_t end, const PointMatrices& points) const {
    const TiledImages images = Part(part);
    float biases[kPartColumns];
    for (int64_t i = 0; i < images.channels; i += kPanelColumns) {
      GatherBiases(conv, part * kPartColumns + i, std::min(kPanelColumns, images.channels - i),
                   biases + i);
    }
    PointsToOutputs(images, begin, end, points, biases);
  }

  static constexpr float kZeros[kPartColumns] = {};

  const Convolution& conv;
  bool forward;
  int64_t side;
  TiledImages from, to;
  int64_t parts, part_size;  // Of the outputs.
};

// For many tiles: all filters are transformed, and a task takes blocks of tiles.
class WinogradPassByTiles : WinogradImages {
 public:
  WinogradPassByTiles(const WinogradImages& images, WorkspaceCutter& workspace)
      : WinogradImages(images),
        block_(side == 2 ? 18 : 12),  // Whole tiles of a GatheredProduct.
        blocks_(DivideUp(to.tiles(), block_)),
        slots_(std::min(blocks_,
                        MostSlices(conv, PointCount(side) * block_ * (from.channels + part_size)))),
        inputs_(workspace, PointArrays::kByRow, side, slots_, block_, from.channels),
        outputs_(workspace, PointArrays::kByRow, side, slots_, block_, part_size),
        filters_(workspace, PointArrays::kByPoint, side, parts, from.channels, part_size),
        tables_(workspace.Take<int64_t>(2 * block_ + from.channels)) {}

  void Run(const Parallel& parallel) const {
    const GatheredProduct product = Product(block_, from.channels, inputs_, outputs_, tables_);
    const int64_t chunks = DivideUp(from.channels, kChunk);
    parallel.For(parts * chunks, [&](int64_t task) {
      const PointMatrices filters = filters_[task / chunks];
      const int64_t begin = task % chunks * kChunk;
      PackFilters(task / chunks, begin, std::min(begin + kChunk, from.channels),
                  filters.data + begin * kPanelColumns, filters.point_stride, from.channels);
    });
    ForEachInSlots(slots_, slots_, parallel,
                   [&](int64_t slice, int64_t slot) { ConvolveSlice(slice, slot, product); });
  }

 private:
  static constexpr int64_t kChunk = 32;

  // Whole rows of tiles are finished at a time if possible, because their pixels adjoin.
  void ConvolveSlice(int64_t slice, int64_t slot, const GatheredProduct& product) const {
    const int64_t end = std::min(blocks_ * (slice + 1) / slots_ * block_, to.tiles());
    int64_t finished = blocks_ * slice / slots_ * block_;
    for (int64_t tile = finished; tile < end; tile += block_) {
      const int64_t next = std::min(tile + block_, end);
      ConvolveBlock(slot, tile, next, product);
      const int64_t ready = next == end ? end : next - next % to.tiles_across;
      if (conv.finish == nullptr || ready <= finished) continue;
      FinishTiles(finished, ready);
      finished = ready;
    }
  }

  void ConvolveBlock(int64_t slot, int64_t begin, int64_t end, GatheredProduct product) const {
    InputsToPoints(from, begin, end, inputs_[slot]);
    product.rows = product.rows.first(end - begin);
    NextPixels next_inputs(from, side + 2, end, block_, parts * PointCount(side));
    NextPixels next_outputs(to, side, end, block_, parts * PointCount(side));
    for (int64_t part = 0; part < parts; ++part) {
      product.columns = Part(part).channels;
      for (int64_t point = 0; point < PointCount(side); ++point) {
        next_inputs.Fetch();
        next_outputs.Fetch();
        product.a = inputs_[slot][point];
        product.b = filters_[part][point];
        product.c = outputs_[slot][point];
        StoreProduct(product, kZeros);
      }
      StorePart(part, begin, end, outputs_[slot]);
    }
  }

  void FinishTiles(int64_t begin, int64_t end) const {
    for (int64_t row = begin / to.tiles_across; row * to.tiles_across < end; ++row) {
      const int64_t left = std::max<int64_t>(begin - row * to.tiles_across, 0) * side;
      const int64_t width = std::min((end - row * to.tiles_across) * side, to.width) - left;
      const int64_t top = row % to.tiles_down * side;
      const int64_t height = std::min(side, to.height - top);
      const int64_t first = (row / to.tiles_down * to.height + top) * to.width + left;
      const int64_t runs = width == to.width ? 1 : height;
      for (int64_t i = 0; i < runs; ++i) {
        FinishPixels(conv, first + i * to.width, width * height / runs);
      }
    }
  }

  int64_t block_, blocks_, slots_;
  PointArrays inputs_, outputs_, filters_;  // The filters are packed panel after panel.
  int64_t* tables_;
};

// For few tiles: all of them are transformed, and a task takes a part of the outputs for a group of
// them. It transforms filters for a chunk of the inputs at a time, and so never copies the weight.
class WinogradPassByFilters : WinogradImages {
 public:
  WinogradPassByFilters(const WinogradImages& images, WorkspaceCutter& workspace)
      : WinogradImages(images),
        chunks_(DivideUp(from.channels, kChunk)),
        least_groups_(DivideUp(to.tiles(), kMostGroupTiles)),
        group_(DivideUp(to.tiles(), least_groups_)),
        slots_(std::min(parts * DivideUp(to.tiles(), kLeastGroupTiles),
                        MostSlices(conv, PointCount(side) * (kChunk + group_) * part_size))),
        filters_(workspace, PointArrays::kByPoint, side, slots_, kChunk, part_size),
        outputs_(workspace, PointArrays::kByPoint, side, slots_, group_, part_size),
        inputs_(workspace, PointArrays::kByPoint, side, chunks_, to.tiles(), kChunk),
        tables_(workspace.Take<int64_t>(2 * group_ + kChunk)) {}

  void Run(const Parallel& parallel) const {
    const GatheredProduct product = Product(group_, kChunk, inputs_, outputs_, tables_);
    const int64_t wanted = DivideUp(std::min<int64_t>(parallel.threads(), slots_), parts);
    const int64_t groups = std::max(least_groups_, wanted);
    const auto first_of = [&](int64_t group) { return to.tiles() * group / groups; };
    parallel.For(groups * chunks_, [&](int64_t task) {
      const int64_t begin = first_of(task / chunks_);
      InputsToPoints(from.Channels(task % chunks_ * kChunk, kChunk), begin,
                     first_of(task / chunks_ + 1), inputs_[task % chunks_].From(begin));
    });
    ForEachInSlots(groups * parts, slots_, parallel, [&](int64_t task, int64_t slot) {
      ConvolvePart(slot, task % parts, first_of(task / parts), first_of(task / parts + 1), product);
    });
    FinishAllPixels(conv, parallel);
  }

 private:
  static constexpr int64_t kChunk = 64;
  static constexpr int64_t kLeastGroupTiles = 32;  // Each group transforms the filters again.
  static constexpr int64_t kMostGroupTiles = 64;

  void ConvolvePart(int64_t slot, int64_t part, int64_t begin, int64_t end,
                    GatheredProduct product) const {
    const PointMatrices filters = filters_[slot];
    product.rows = product.rows.first(end - begin);
    product.columns = Part(part).channels;
    for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
      const int64_t next = std::min((chunk + 1) * kChunk, from.channels);
      PackFilters(part, chunk * kChunk, next, filters.data, filters.point_stride, kChunk);
      product.depth = product.depth.first(next - chunk * kChunk);
      for (int64_t point = 0; point < PointCount(side); ++point) {
        FetchFilters(part, next, point);
        product.a = inputs_[chunk].From(begin)[point];
        product.b = filters[point];
        product.c = outputs_[slot][point];
        StoreProduct(product, chunk == 0 ? kZeros : nullptr);
      }
    }
    StorePart(part, begin, end, outputs_[slot]);
  }

  // A point's share of the chunk that starts at `input`, if the weight is row-major.
  void FetchFilters(int64_t part, int64_t input, int64_t point) const {
    if (conv.weight.strides[1] != kFilterTaps) return;
    const int64_t inputs = std::min(kChunk, from.channels - input);
    const int64_t outputs = std::min(kPartColumns, to.channels - part * kPartColumns);
    for (int64_t row = point; row < (forward ? outputs : inputs); row += PointCount(side)) {
      PrefetchElements(Filter(part * kPartColumns, input) + row * conv.weight.strides[0], 0,
                       (forward ? inputs : outputs) * kFilterTaps);
    }
  }

  int64_t chunks_, least_groups_, group_, slots_;
  PointArrays filters_, outputs_, inputs_;
  int64_t* tables_;
};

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

template <typename Use>
void WithWinogradPass(const Convolution& conv, WorkspaceCutter& workspace, Use use) {
  if (conv.pass == Convolution::Pass::kWeightGradient) {
    return use(WinogradWeightPass(conv, workspace));
  }
  const WinogradImages images(conv);
  if (images.HasFewTiles()) return use(WinogradPassByFilters(images, workspace));
  use(WinogradPassByTiles(images, workspace));
}

}  // namespace

bool SuitsWinograd(const Convolution& conv) {
  const auto suits = [](const ConvolutionAxis& axis) {
    return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1 &&
           std::min(axis.input, axis.output) >= 4;
  };
  return conv.winograd && suits(conv.rows) && suits(conv.columns) && conv.groups == 1 &&
         std::min(conv.group_inputs(), conv.group_outputs()) >= 12 && TileCount(conv.y, 2) >= 16 &&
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
