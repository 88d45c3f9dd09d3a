// Winograd's two passes whose result is images.

#include "tally/backend/cpu/convolution/convolve.h"

#include <algorithm>

#include "tally/backend/cpu/convolution/winograd_tiles.h"
#include "tally/backend/cpu/gemm/gathered_product.h"

namespace tally::internal {
namespace {

// At each point, to [tiles, outputs] = from [tiles, inputs] by filters [inputs, outputs]. The
// input's gradient is such a convolution too: of y, by filters that are turned around.
//
// One factor is transformed first, and the other a little at a time, in the cache. The two orders
// give the same bits.
struct WinogradImages {
  explicit WinogradImages(const Convolution& conv)
      : conv(conv),
        forward(conv.pass == Convolution::Pass::kForward),
        side(TileSide(conv)),
        from(forward
                 ? TilesOf(conv.x, conv.y, side, -conv.rows.padding, -conv.columns.padding)
                 : TilesOf(conv.y, conv.x, side, conv.rows.padding - 2, conv.columns.padding - 2)),
        to(TilesOf(conv.result(), conv.result(), side)),
        // Where tasks share out few outputs, they take narrower parts.
        part_size(std::min(to.channels, CopiesFilters() || to.channels >= 4 * kPartColumns
                                            ? kPartColumns
                                            : kPanelColumns)),
        parts(DivideUp(to.channels, part_size)) {}

  // Whether all transformed filters are smaller than the transformed inputs, and small beside the
  // images. A copy that the last cache holds is quicker than transforming them again and again.
  bool CopiesFilters() const {
    constexpr int64_t kCachedFloats = int64_t{1} << 21;
    const int64_t room = kCachedFloats + conv.x.size() / 4 + conv.y.size() / 4;
    return to.channels < to.tiles() && from.channels * to.channels <= room / PointCount(side);
  }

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
    const int64_t last = std::min((part + 1) * part_size, to.channels);
    for (int64_t output = part * part_size; output < last; output += kPanelColumns) {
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

  TiledImages Part(int64_t part) const { return to.Channels(part * part_size, part_size); }

  void StorePart(int64_t part, int64_t begin, int64_t end, const PointMatrices& points) const {
    const TiledImages images = Part(part);
    float biases[kPartColumns];
    for (int64_t i = 0; i < images.channels; i += kPanelColumns) {
      GatherBiases(conv, part * part_size + i, std::min(kPanelColumns, images.channels - i),
                   biases + i);
    }
    PointsToOutputs(images, begin, end, points, biases);
  }

  static constexpr float kZeros[kPartColumns] = {};

  const Convolution& conv;
  bool forward;
  int64_t side;
  TiledImages from, to;
  int64_t part_size, parts;  // Of the outputs.
};

// For many tiles: all filters are transformed, and a task takes blocks of tiles.
class WinogradPassByTiles : WinogradImages {
 public:
  WinogradPassByTiles(const Convolution& conv, WorkspaceCutter& workspace)
      : WinogradImages(conv),
        block_((side == 2 ? 3 : 2) * kRun),
        slots_(std::min(DivideUp(to.tiles(), kRun),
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
  static constexpr int64_t kRun = 6;  // The rows that a GatheredProduct multiplies at once.

  // Each block reads all filters, so slices have whole blocks if there are enough to go round.
  int64_t FirstTileOf(int64_t slice) const {
    const int64_t step = to.tiles() >= slots_ * block_ ? block_ : kRun;
    return std::min(DivideUp(to.tiles(), step) * slice / slots_ * step, to.tiles());
  }

  // Whole rows of tiles are finished at a time if possible, because their pixels adjoin.
  void ConvolveSlice(int64_t slice, int64_t slot, const GatheredProduct& product) const {
    const int64_t end = FirstTileOf(slice + 1);
    int64_t finished = FirstTileOf(slice);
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

  int64_t block_, slots_;
  PointArrays inputs_, outputs_, filters_;  // The filters are packed panel after panel.
  int64_t* tables_;
};

// For a large weight: a round of tiles is transformed, and a task takes a part of the outputs for a
// group of them. It transforms filters for a chunk of the inputs at a time, and so never copies the
// weight. A round has only the groups that it takes to give each slot a task.
class WinogradPassByFilters : WinogradImages {
 public:
  WinogradPassByFilters(const Convolution& conv, WorkspaceCutter& workspace)
      : WinogradImages(conv),
        chunks_(DivideUp(from.channels, kChunk)),
        group_(DivideUp(to.tiles(), DivideUp(to.tiles(), kMostGroupTiles))),
        slots_(std::min(parts * DivideUp(to.tiles(), kLeastGroupTiles),
                        MostSlices(conv, SlotFloats()))),
        round_(std::min(to.tiles(), DivideUp(slots_, parts) * group_)),
        filters_(workspace, PointArrays::kByPoint, side, slots_, kChunk, part_size),
        outputs_(workspace, PointArrays::kByPoint, side, slots_, group_, part_size),
        inputs_(workspace, PointArrays::kByPoint, side, chunks_, round_, kChunk),
        tables_(workspace.Take<int64_t>(2 * group_ + kChunk)) {}

  void Run(const Parallel& parallel) const {
    const GatheredProduct product = Product(group_, kChunk, inputs_, outputs_, tables_);
    const int64_t rounds = DivideUp(to.tiles(), round_);
    for (int64_t i = 0; i < rounds; ++i) {
      RunRound(to.tiles() * i / rounds, to.tiles() * (i + 1) / rounds, product, parallel);
    }
    FinishAllPixels(conv, parallel);
  }

 private:
  static constexpr int64_t kChunk = 64;
  static constexpr int64_t kLeastGroupTiles = 32;  // Each group transforms the filters again.
  static constexpr int64_t kMostGroupTiles = 64;

  // With its share of the round's inputs.
  int64_t SlotFloats() const {
    return PointCount(side) * ((kChunk + group_) * part_size + group_ * chunks_ * kChunk / parts);
  }

  void RunRound(int64_t first, int64_t last, const GatheredProduct& product,
                const Parallel& parallel) const {
    const int64_t wanted = DivideUp(std::min<int64_t>(parallel.threads(), slots_), parts);
    const int64_t groups = std::max(DivideUp(last - first, group_), wanted);
    const auto row_of = [&](int64_t group) { return (last - first) * group / groups; };
    parallel.For(groups * chunks_, [&](int64_t task) {
      const int64_t row = row_of(task / chunks_);
      InputsToPoints(from.Channels(task % chunks_ * kChunk, kChunk), first + row,
                     first + row_of(task / chunks_ + 1), inputs_[task % chunks_].From(row));
    });
    ForEachInSlots(groups * parts, slots_, parallel, [&](int64_t task, int64_t slot) {
      const int64_t row = row_of(task / parts);
      ConvolvePart(slot, task % parts, row, first + row, first + row_of(task / parts + 1), product);
    });
  }

  // The inputs of the tiles [begin, end) start at `row` of the round's.
  void ConvolvePart(int64_t slot, int64_t part, int64_t row, int64_t begin, int64_t end,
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
        product.a = inputs_[chunk].From(row)[point];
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
    const int64_t outputs = Part(part).channels;
    for (int64_t row = point; row < (forward ? outputs : inputs); row += PointCount(side)) {
      VisitElements(Filter(part * part_size, input) + row * conv.weight.strides[0],
                    [&](const auto* taps) {
                      PrefetchElements(taps, 0, (forward ? inputs : outputs) * kFilterTaps);
                    });
    }
  }

  int64_t chunks_, group_, slots_, round_;
  PointArrays filters_, outputs_, inputs_;
  int64_t* tables_;
};

constexpr auto kWinogradByTiles = ConvolutionAlgorithm::Of<WinogradPassByTiles>();
constexpr auto kWinogradByFilters = ConvolutionAlgorithm::Of<WinogradPassByFilters>();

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

const ConvolutionAlgorithm& WinogradAlgorithm(const Convolution& conv) {
  if (conv.pass == Convolution::Pass::kWeightGradient) return kWinogradWeightGradient;
  return WinogradImages(conv).CopiesFilters() ? kWinogradByTiles : kWinogradByFilters;
}

}  // namespace tally::internal
