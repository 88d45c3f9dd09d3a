// The direct kernels' gradient of the input.

#include <algorithm>

#include "tally/backend/cpu/convolution/direct_convolution.h"
#include "tally/backend/cpu/gemm/gathered_product.h"

namespace tally::internal {
namespace {

// Each pixel of y, by the weight [outputs, taps], is added to its patch in a padded band of x. That
// takes a product for each run of taps that adjoin in memory: unless it is dilated, a whole row of
// the kernel, which fills vectors even where the channels are few. Without a stride down the image,
// one product sums over all rows of the kernel, so the band is added to less often.
class InputGradientPass {
 public:
  InputGradientPass(const Convolution& conv, WorkspaceCutter& workspace)
      : conv_(conv),
        bands_(conv, WorthwhileSlices(conv)),
        table_columns_(
            std::min(DivideUp(bands_.columns() + conv.columns.Reach(1) - 1, conv.columns.stride),
                     conv.columns.output)),
        width_(std::min(conv.columns.Reach(table_columns_) + conv.columns.stride,
                        conv.columns.input + 2 * conv.columns.padding)),
        run_taps_(conv.columns.dilation == 1 ? conv.columns.kernel : 1),
        row_runs_(conv.columns.kernel / run_taps_),
        depth_(conv.rows.kernel * conv.group_outputs()),
        run_size_(WholePanels(run_taps_ * conv.group_inputs()) * depth_),
        table_rows_(std::min(DivideUp(bands_.rows(), conv.rows.stride), conv.rows.output)),
        weights_(workspace.Take<float>(conv.groups * row_runs_ * run_size_)),
        pixels_(workspace.Take<int64_t>(table_rows_ * table_columns_)),
        corners_(workspace.Take<int64_t>(table_rows_ * table_columns_)),
        terms_(workspace.Take<int64_t>(depth_)),
        padded_(workspace, bands_.slices(), bands_.rows() * width_ * conv.group_inputs()),
        widened_(workspace, bands_.slices(),
                 widens() ? ReachingRows() * table_columns_ * conv.group_outputs() : 0) {}

  void Run(const Parallel& parallel) const {
    FillTables();
    ForEachPanel(conv_.groups * row_runs_ * run_size_ / depth_, depth_, parallel,
                 [this](int64_t first, int64_t /*count*/) { PackPanel(first); });
    ForEachInSlots(bands_.count(), bands_.slices(), parallel,
                   [&](int64_t band, int64_t slot) { RunBand(slot, bands_.At(band)); });
    if (conv_.groups > 1) FinishAllPixels(conv_, parallel);
  }

 private:
  // The rows of x that rows [begin, end) of y reach by row `tap` of the kernel. If there are more
  // `taps`, the same rows of x get them from earlier rows of y.
  struct RowGroup {
    int64_t begin, end, tap, taps;
  };

  bool widens() const { return conv_.y.dtype != DType::kFloat32; }

  // The most rows of y that reach a band.
  int64_t ReachingRows() const {
    const ConvolutionAxis& rows = conv_.rows;
    return std::min(DivideUp(bands_.rows() + rows.Reach(1) - 1, rows.stride), rows.output);
  }

  Pixels Widened(float* data) const {
    return Pixels::Dense(data, table_columns_, conv_.group_outputs());
  }

  // The first output whose tap `tap` lies at `position` or beyond.
  static int64_t FirstReaching(const ConvolutionAxis& axis, int64_t tap, int64_t position) {
    const int64_t distance = std::max<int64_t>(position - axis.Position(0, tap), 0);
    return std::min(DivideUp(distance, axis.stride), axis.output);
  }

  // Every band takes as many columns of y as the tables have, which include all that reach it.
  void RunBand(int64_t slot, const Band& band) const {
    const ConvolutionAxis& columns = conv_.columns;
    const int64_t column = std::min(FirstReaching(columns, columns.kernel - 1, band.first_column),
                                    columns.output - table_columns_);
    const int64_t left = std::min(band.first_column, columns.Position(column, 0));
    const int64_t inputs = conv_.group_inputs();
    const Pixels padded = Pixels::Dense(padded_[slot], width_, inputs);
    std::fill_n(padded_[slot], band.rows * padded.row_stride + kPanelColumns, 0.0F);
    const int64_t top = FirstReaching(conv_.rows, conv_.rows.kernel - 1, band.first_row);
    const int64_t bottom = FirstReaching(conv_.rows, 0, band.first_row + band.rows);
    Pixels y = Pixels::Of(conv_.y, {band.image, band.group, top, column}, conv_.group_outputs());
    if (widens()) {
      CopyPixels(y, Widened(widened_[slot]), bottom - top, table_columns_, conv_.group_outputs());
      y = Widened(widened_[slot]);
    }
    ForEachRowGroup(band, [&](const RowGroup& rows) {
      AddRows(band, rows, y.From(rows.begin - top, 0),
              padded.From(conv_.rows.Position(rows.begin, rows.tap) - band.first_row,
                          columns.Position(column, 0) - left));
    });
    CopyPixels(padded.From(0, band.first_column - left), Pixels::Of(conv_.x, band, inputs),
               band.rows, band.columns, inputs);
    if (conv_.groups == 1) FinishPixels(conv_, bands_.FirstPixelOf(band), band.pixels());
  }

  // A load that partly overlaps a recent store stalls, so neighbours in a row are kept apart.
  void FillTables() const {
    const int64_t step = conv_.columns.stride * conv_.group_inputs();
    const int64_t apart = DivideUp(kPanelColumns, step);
    const Pixels y = widens() ? Widened(nullptr) : Pixels::Of(conv_.y, {}, 0);
    int64_t i = 0;
    for (int64_t row = 0; row < table_rows_; ++row) {
      for (int64_t first = 0; first < apart; ++first) {
        for (int64_t column = first; column < table_columns_; column += apart, ++i) {
          pixels_[i] = row * y.row_stride + column * y.column_stride;
          corners_[i] = row * conv_.rows.stride * width_ * conv_.group_inputs() + column * step;
        }
      }
    }
    for (int64_t term = 0; term < depth_; ++term) {
      terms_[term] = term % conv_.group_outputs() * y.channel_stride -
                     term / conv_.group_outputs() * conv_.rows.dilation * y.row_stride;
    }
  }

  // Columns are counted through the runs of all groups.
  void PackPanel(int64_t column) const {
    const int64_t outputs = conv_.group_outputs();
    const int64_t inputs = conv_.group_inputs();
    const int64_t run = column / (run_size_ / depth_);
    const int64_t first = column % (run_size_ / depth_);
    const int64_t count = std::min(kPanelColumns, run_taps_ * inputs - first);
    const Pixels taps = FilterOf(conv_, run / row_runs_ * outputs).From(0, run % row_runs_);
    int64_t offsets[kPanelColumns];
    for (int64_t k = 0; k < count; ++k) {
      offsets[k] =
          (first + k) / inputs * taps.column_stride + (first + k) % inputs * taps.channel_stride;
    }
    float* const panel = weights_ + column * depth_;
    std::fill_n(panel, depth_ * kPanelColumns, 0.0F);
    VisitElements(taps.data, [&](const auto* weights) {
      for (int64_t output = 0; output < outputs; ++output) {
        for (int64_t i = 0; i < conv_.rows.kernel; ++i) {
          const auto* from = weights + output * conv_.weight.strides[0] + i * taps.row_stride;
          float* to = panel + (i * outputs + output) * kPanelColumns;
          for (int64_t k = 0; k < count; ++k) to[k] = static_cast<float>(from[offsets[k]]);
        }
      }
    });
    RoundPackedWeights(conv_, panel, depth_ * kPanelColumns);
  }

  void ForEachRowGroup(const Band& band, absl::FunctionRef<void(const RowGroup&)> visit) const {
    const ConvolutionAxis& rows = conv_.rows;
    const int64_t last = band.first_row + band.rows;
    if (rows.stride > 1) {
      for (int64_t tap = 0; tap < rows.kernel; ++tap) {
        const int64_t begin = FirstReaching(rows, tap, band.first_row);
        const int64_t end = FirstReaching(rows, tap, last);
        if (begin < end) visit({begin, end, tap, 1});
      }
      return;
    }
    for (int64_t row = band.first_row, next = 0; row < last; row = next) {
      // The taps change where one more falls on y, or the first one falls below it.
      const int64_t at = row + rows.padding;
      const int64_t tap = at < rows.output ? 0 : (at - rows.output) / rows.dilation + 1;
      const int64_t end_tap = std::min(at / rows.dilation + 1, rows.kernel);
      next = std::min(last, rows.Position(rows.output, tap));
      if (end_tap < rows.kernel) next = std::min(next, rows.Position(0, end_tap));
      const int64_t begin = at - tap * rows.dilation;
      if (tap < end_tap) visit({begin, begin + next - row, tap, end_tap - tap});
    }
  }

  // `y` and `padded` start at the first of the rows, and at a pixel and its patch.
  void AddRows(const Band& band, const RowGroup& rows, const Pixels& y,
               const Pixels& padded) const {
    const int64_t outputs = conv_.group_outputs();
    for (int64_t j = 0; j < row_runs_; ++j) {
      const float* run = weights_ + (band.group * row_runs_ + j) * run_size_;
      AddProduct({.a = y.floats(),
                  .rows = {pixels_, pixels_ + (rows.end - rows.begin) * table_columns_},
                  .depth = {terms_, terms_ + rows.taps * outputs},
                  .b = run + rows.tap * outputs * kPanelColumns,
                  .b_row_stride = kPanelColumns,
                  .b_panel_stride = kPanelColumns * depth_,
                  .columns = run_taps_ * conv_.group_inputs(),
                  .c = padded.From(0, j * conv_.columns.dilation).floats(),
                  .c_rows = corners_});
    }
  }

  const Convolution& conv_;
  Bands bands_;
  int64_t table_columns_, width_, run_taps_, row_runs_, depth_, run_size_, table_rows_;
  float* weights_;
  int64_t* pixels_;
  int64_t* corners_;
  int64_t* terms_;
  SliceArrays padded_, widened_;
};

}  // namespace

constexpr ConvolutionAlgorithm kDirectInputGradient = ConvolutionAlgorithm::Of<InputGradientPass>();

}  // namespace tally::internal
