// Each pass is a GatheredProduct for each band of an image. Its constructor cuts up the workspace.

#include "tally/backend/cpu/convolution/convolve.h"

#include <algorithm>
#include <functional>

#include "tally/backend/cpu/convolution/image_bands.h"
#include "tally/backend/cpu/gemm/gathered_product.h"

namespace tally::internal {
namespace {

// The weights of one output channel, as pixels.
Pixels FilterOf(const Convolution& conv, int64_t output) {
  return Pixels::Of(conv.weight, {.image = output}, 0);
}

bool OutputIsInRows(const Convolution& conv) {
  return conv.y.dtype == DType::kFloat32 && HasChannelsLast(conv.y);
}

// Whether the rows of y are whole panels, so that products can always use it where it lies.
bool OutputIsInPanels(const Convolution& conv) {
  return conv.group_outputs() % kPanelColumns == 0 && OutputIsInRows(conv);
}

// Whether a panel that starts in `band` of y, which is in rows, ends by pixel `end`.
bool PanelsEndBy(const Convolution& conv, const Bands& bands, const Band& band, int64_t end) {
  return (end - bands.FirstPixelOf(band) - band.pixels()) * conv.y.shape[1] >=
         band.group * conv.group_outputs() + kPanelColumns;
}

SliceArrays StagedOutputs(const Convolution& conv, const Bands& bands, int64_t slots,
                          WorkspaceCutter& workspace) {
  return {workspace, slots, OutputIsInPanels(conv) ? 0 : bands.pixels() * conv.group_outputs()};
}

// Calls visit(group, first output in the group, count) for each panel of each group's outputs.
void ForEachOutputPanel(const Convolution& conv, const Parallel& parallel,
                        absl::FunctionRef<void(int64_t, int64_t, int64_t)> visit) {
  const int64_t columns = WholePanels(conv.group_outputs());
  ForEachPanel(conv.groups * columns, conv.patch_size(), parallel, [&](int64_t at, int64_t count) {
    visit(at / columns, at % columns, std::min(count, conv.group_outputs() - at % columns));
  });
}

// Calls visit(weight, its index among the taps of a patch) for each weight of an output channel.
template <typename Visit>
void ForEachWeight(const Convolution& conv, int64_t output, Visit visit) {
  const Pixels filter = FilterOf(conv, output);
  const int64_t inputs = conv.group_inputs();
  for (int64_t input = 0; input < inputs; ++input) {
    for (int64_t i = 0; i < conv.rows.kernel; ++i) {
      for (int64_t j = 0; j < conv.columns.kernel; ++j) {
        visit(filter.From(i, j).data + input * filter.channel_stride,
              (i * conv.columns.kernel + j) * inputs + input);
      }
    }
  }
}

// Packs the weights of `count` output channels from `output` on, in the order of a patch's taps.
void PackFilters(const Convolution& conv, int64_t output, int64_t count, float* panel) {
  if (conv.weight.IsRowMajor()) {
    TransposeToPanel(FilterOf(conv, output).data, conv.patch_size(), count, conv.patch_size(),
                     panel, conv.rows.kernel * conv.columns.kernel);
  } else {
    ForEachWeight(conv, output, [&](MixedInput weight, int64_t tap) {
      GatherPanel(weight, conv.weight.strides[0], count, panel + tap * kPanelColumns);
    });
  }
  RoundPackedWeights(conv, panel, conv.patch_size() * kPanelColumns);
}

// y [pixels, outputs] = patches [pixels, taps] by weight [taps, outputs].
class ForwardPass {
 public:
  ForwardPass(const Convolution& conv, WorkspaceCutter& workspace)
      : conv_(conv),
        bands_(conv, WorthwhileSlices(conv)),
        patches_(conv, bands_, bands_.slices(), workspace),
        columns_(WholePanels(conv.group_outputs())),
        weights_(workspace.Take<float>(conv.groups * columns_ * conv.patch_size())),
        biases_(workspace.Take<float>(conv.groups * columns_)),
        result_rows_(workspace.Take<int64_t>(bands_.pixels())),
        staged_(StagedOutputs(conv, bands_, bands_.slices(), workspace)) {}

  void Run(const Parallel& parallel) const {
    patches_.FillTables();
    FillMultiples(result_rows_, bands_.pixels(),
                  OutputIsInPanels(conv_) ? conv_.y.shape[1] : conv_.group_outputs());
    ForEachOutputPanel(conv_, parallel, std::bind_front(&ForwardPass::PackPanel, this));
    ForEachInSlots(bands_.slices(), bands_.slices(), parallel,
                   std::bind_front(&ForwardPass::RunSlice, this));
    if (conv_.groups > 1) FinishAllPixels(conv_, parallel);
  }

 private:
  void PackPanel(int64_t group, int64_t first, int64_t count) const {
    const int64_t output = group * conv_.group_outputs() + first;
    PackFilters(conv_, output, count, weights_ + (group * columns_ + first) * conv_.patch_size());
    GatherBiases(conv_, output, count, biases_ + group * columns_ + first);
  }

  // With one group, a band may spill into those that the same slice writes later.
  void RunSlice(int64_t slice, int64_t slot) const {
    const int64_t outputs = conv_.group_outputs();
    const bool in_panels = OutputIsInPanels(conv_);
    const Band last = bands_.LastIn(slice);
    const int64_t end = bands_.FirstPixelOf(last) + last.pixels();
    const bool may_spill = conv_.groups == 1 && OutputIsInRows(conv_);
    bands_.ForEachIn(slice, [&](const Band& band) {
      const bool in_place = in_panels || (may_spill && PanelsEndBy(conv_, bands_, band, end));
      const Pixels y = Pixels::Of(conv_.y, band, outputs);
      StoreProduct({.a = patches_.Load(slot, band),
                    .rows = patches_.corners(band),
                    .depth = patches_.taps(),
                    .b = weights_ + band.group * columns_ * conv_.patch_size(),
                    .b_row_stride = kPanelColumns,
                    .b_panel_stride = kPanelColumns * conv_.patch_size(),
                    .columns = outputs,
                    .c = in_place ? y.floats() : staged_[slot],
                    .c_rows = result_rows_},
                   biases_ + band.group * columns_);
      if (!in_place) {
        CopyPixels(Pixels::Dense(staged_[slot], band.columns, outputs), y, band.rows, band.columns,
                   outputs);
      }
      if (conv_.groups == 1) FinishPixels(conv_, bands_.FirstPixelOf(band), band.pixels());
    });
  }

  const Convolution& conv_;
  Bands bands_;
  Patches patches_;
  int64_t columns_;  // For each group.
  float* weights_;
  float* biases_;
  int64_t* result_rows_;
  SliceArrays staged_;
};

// The same sums where x is smaller than the weight, which then passes through the cache just once:
// all bands are loaded first, and a task packs and multiplies a few output channels.
class StreamedForwardPass {
 public:
  StreamedForwardPass(const Convolution& conv, WorkspaceCutter& workspace)
      : conv_(conv),
        bands_(conv, 1),
        patches_(conv, bands_, bands_.count(), workspace),
        slots_(std::min(DivideUp(conv.group_outputs(), kPartColumns),
                        MostSlices(conv, kPartColumns * conv.patch_size()))),
        weights_(workspace.Take<float>(slots_ * kPartColumns * conv.patch_size())),
        result_rows_(workspace.Take<int64_t>(bands_.pixels())),
        in_place_(OutputIsInPanels(conv)),
        staged_(workspace, 2 * slots_, in_place_ ? 0 : bands_.pixels() * kPartColumns) {}

  void Run(const Parallel& parallel) const {
    patches_.FillTables();
    FillMultiples(result_rows_, bands_.pixels(), in_place_ ? conv_.group_outputs() : kPartColumns);
    parallel.For(bands_.count(), [&](int64_t i) { patches_.Load(i, bands_.At(i)); });
    // With threads to spare, twice as many slots take half as many channels.
    const int64_t width = parallel.threads() > slots_ ? kPanelColumns : kPartColumns;
    const int64_t parts = DivideUp(conv_.group_outputs(), width);
    ForEachInSlots(parts, slots_ * kPartColumns / width, parallel, [&](int64_t part, int64_t slot) {
      RunPart(part * width, std::min(width, conv_.group_outputs() - part * width),
              weights_ + slot * width * conv_.patch_size(), staged_[slot]);
    });
    FinishAllPixels(conv_, parallel);
  }

 private:
  void RunPart(int64_t first, int64_t count, float* weights, float* staged) const {
    float biases[kPartColumns];
    for (int64_t i = 0; i < count; i += kPanelColumns) {
      PackFilters(conv_, first + i, kPanelColumns, weights + i * conv_.patch_size());
      GatherBiases(conv_, first + i, kPanelColumns, biases + i);
    }
    for (int64_t i = 0; i < bands_.count(); ++i) {
      const Band band = bands_.At(i);
      Pixels y = Pixels::Of(conv_.y, band, 0);
      y.data += first;
      StoreProduct({.a = patches_.Loaded(i, band),
                    .rows = patches_.corners(band),
                    .depth = patches_.taps(),
                    .b = weights,
                    .b_row_stride = kPanelColumns,
                    .b_panel_stride = kPanelColumns * conv_.patch_size(),
                    .columns = count,
                    .c = in_place_ ? y.floats() : staged,
                    .c_rows = result_rows_},
                   biases);
      if (in_place_) continue;
      CopyPixels(Pixels::Dense(staged, band.columns, kPartColumns), y, band.rows, band.columns,
                 count);
    }
  }

  const Convolution& conv_;
  Bands bands_;
  Patches patches_;
  int64_t slots_;
  float* weights_;
  int64_t* result_rows_;
  bool in_place_;
  SliceArrays staged_;
};

// weight [taps, outputs] = patches [taps, pixels] by y [pixels, outputs]. Each slice has its own
// sums, with the bias's as a last row, and the slices are added in order. Where few pixels make few
// slices, a task has only a part of the taps.
class WeightGradientPass {
 public:
  WeightGradientPass(const Convolution& conv, WorkspaceCutter& workspace)
      : conv_(conv),
        bands_(conv, std::min(WorthwhileSlices(conv), MostWeightSlices(conv))),
        parts_(std::min(MostSlices(conv, bands_.scratch()) / bands_.slices(),
                        DivideUp(conv.patch_size(), kPartTaps))),
        patches_(conv, bands_, bands_.slices() * parts_, workspace),
        columns_(WholePanels(conv.group_outputs())),
        group_size_((conv.patch_size() + 1) * columns_),
        result_rows_(workspace.Take<int64_t>(conv.patch_size())),
        staged_(StagedOutputs(conv, bands_, bands_.slices() * parts_, workspace)),
        sums_(workspace, bands_.slices(), conv.groups * group_size_) {}

  void Run(const Parallel& parallel) const {
    patches_.FillTables();
    FillMultiples(result_rows_, conv_.patch_size(), columns_);
    ForEachInSlots(bands_.slices() * parts_, bands_.slices() * parts_, parallel,
                   std::bind_front(&WeightGradientPass::RunTask, this));
    AddSlices(sums_[0], sums_[1] - sums_[0], bands_.slices(), conv_.groups * group_size_, parallel);
    ForEachOutputPanel(conv_, parallel, std::bind_front(&WeightGradientPass::UnpackPanel, this));
  }

 private:
  static constexpr int64_t kPartTaps = 256;  // Each part loads the patches again.

  void RunTask(int64_t task, int64_t slot) const {
    const int64_t slice = task / parts_;
    const int64_t begin = conv_.patch_size() * (task % parts_) / parts_;
    const int64_t end = conv_.patch_size() * (task % parts_ + 1) / parts_;
    const bool has_bias_row = end == conv_.patch_size();
    for (int64_t group = 0; group < conv_.groups; ++group) {
      std::fill_n(sums_[slice] + group * group_size_ + begin * columns_,
                  (end - begin + (has_bias_row ? 1 : 0)) * columns_, 0.0F);
    }
    const int64_t outputs = conv_.group_outputs();
    const bool in_panels = OutputIsInPanels(conv_);
    const bool in_rows = OutputIsInRows(conv_);
    const int64_t pixels = conv_.y.size() / conv_.y.shape[1];
    bands_.ForEachIn(slice, [&](const Band& band) {
      const Pixels y = Pixels::Of(conv_.y, band, outputs);
      const bool in_place = in_panels || (in_rows && PanelsEndBy(conv_, bands_, band, pixels));
      if (!in_place) {
        CopyPixels(y, Pixels::Dense(staged_[slot], band.columns, outputs), band.rows, band.columns,
                   outputs);
      }
      const GatheredProduct product{.a = patches_.Load(slot, band),
                                    .rows = patches_.taps().subspan(begin, end - begin),
                                    .depth = patches_.corners(band),
                                    .b = in_place ? y.floats() : staged_[slot],
                                    .b_row_stride = in_place ? conv_.y.shape[1] : outputs,
                                    .b_panel_stride = kPanelColumns,
                                    .columns = outputs,
                                    .c = sums_[slice] + band.group * group_size_,
                                    .c_rows = result_rows_ + begin};
      AddProduct(product);
      if (has_bias_row && conv_.bias != nullptr) {
        AddRowsOfB(product, product.c + group_size_ - columns_);
      }
    });
  }

  void UnpackPanel(int64_t group, int64_t first, int64_t count) const {
    const int64_t output = group * conv_.group_outputs() + first;
    const float* sums = sums_[0] + group * group_size_ + first;
    ForEachWeight(conv_, output, [&](MixedOutput weight, int64_t tap) {
      ScatterPanel(sums + tap * columns_, count, weight, conv_.patch_size());
    });
    ScatterBiases(conv_, sums + group_size_ - columns_, output, count);
  }

  const Convolution& conv_;
  Bands bands_;
  int64_t parts_;
  Patches patches_;
  int64_t columns_, group_size_;
  int64_t* result_rows_;
  SliceArrays staged_, sums_;
};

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

template <typename Use>
void WithPass(const Convolution& conv, WorkspaceCutter& workspace, Use use) {
  switch (conv.pass) {
    case Convolution::Pass::kForward:
      if (StreamsWeight(conv)) return use(StreamedForwardPass(conv, workspace));
      return use(ForwardPass(conv, workspace));
    case Convolution::Pass::kInputGradient:
      return use(InputGradientPass(conv, workspace));
    case Convolution::Pass::kWeightGradient:
      return use(WeightGradientPass(conv, workspace));
  }
}

}  // namespace

bool StreamsWeight(const Convolution& conv) {
  return conv.pass == Convolution::Pass::kForward && conv.groups == 1 &&
         conv.group_outputs() % kPanelColumns == 0 && conv.group_outputs() >= 4 * kPartColumns &&
         conv.x.size() <= conv.weight.size();
}

size_t DirectWorkspaceBytes(const Convolution& conv) {
  WorkspaceCutter sizes;
  WithPass(conv, sizes, [](const auto& /*pass*/) {});
  return sizes.bytes();
}

void ConvolveDirectly(const Convolution& conv, std::span<std::byte> workspace,
                      const Parallel& parallel) {
  WorkspaceCutter cutter(workspace.data());
  WithPass(conv, cutter, [&](const auto& pass) { pass.Run(parallel); });
}

}  // namespace tally::internal
