// Each pass is a GatheredProduct for each band of an image. Its constructor cuts up the workspace.

#include "tally/backend/cpu/convolution/convolve.h"

#include <algorithm>

#include "tally/backend/cpu/convolution/image_bands.h"
#include "tally/backend/cpu/gemm/gathered_product.h"

namespace tally::internal {
namespace {

// The weights of one output channel, as pixels.
Pixels FilterOf(const Convolution& conv, int64_t output) {
  return Pixels::Of(conv.weight, {.image = output}, 0);
}

// Whether the rows of y are whole panels, so that products can always use it where it lies.
bool OutputIsInPanels(const Convolution& conv) {
  return conv.group_outputs() % kPanelColumns == 0 && HasChannelsLast(conv.y);
}

// Whether a panel that starts in `band` of y, which has channels last, ends by `end`.
bool PanelsEndBy(const Convolution& conv, const Band& band, const float* end) {
  const float* first = Pixels::Of(conv.y, band, conv.group_outputs()).data;
  return end - first >= band.pixels() * conv.y.shape[1] + kPanelColumns;
}

SliceArrays StagedOutputs(const Convolution& conv, const Bands& bands, int64_t tasks,
                          WorkspaceCutter& workspace) {
  return {workspace, tasks, OutputIsInPanels(conv) ? 0 : bands.pixels() * conv.group_outputs()};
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
    parallel.For(bands_.slices(), [this](int64_t slice) { RunSlice(slice); });
  }

 private:
  void PackPanel(int64_t group, int64_t first, int64_t count) const {
    const int64_t output = group * conv_.group_outputs() + first;
    float* packed = weights_ + (group * columns_ + first) * conv_.patch_size();
    ForEachWeight(conv_, output, [&](const float* weight, int64_t tap) {
      GatherPanel(weight, conv_.weight.strides[0], count, packed + tap * kPanelColumns);
    });
    float* biases = biases_ + group * columns_ + first;
    std::fill_n(biases, kPanelColumns, 0.0F);
    if (conv_.bias != nullptr) std::copy_n(static_cast<float*>(conv_.bias) + output, count, biases);
  }

  // With one group, a band may spill into those that the same slice writes later.
  void RunSlice(int64_t slice) const {
    const int64_t outputs = conv_.group_outputs();
    const bool in_panels = OutputIsInPanels(conv_);
    const Band last = bands_.LastIn(slice);
    const float* end = Pixels::Of(conv_.y, last, outputs).data + last.pixels() * outputs;
    bands_.ForEachIn(slice, [&](const Band& band) {
      const bool in_place = in_panels || (conv_.groups == 1 && PanelsEndBy(conv_, band, end));
      const Pixels y = Pixels::Of(conv_.y, band, outputs);
      StoreProduct({.a = patches_.Load(slice, band),
                    .rows = patches_.corners(band),
                    .depth = patches_.taps(),
                    .b = weights_ + band.group * columns_ * conv_.patch_size(),
                    .b_row_stride = kPanelColumns,
                    .b_panel_stride = kPanelColumns * conv_.patch_size(),
                    .columns = outputs,
                    .c = in_place ? y.data : staged_[slice],
                    .c_rows = result_rows_},
                   biases_ + band.group * columns_);
      if (in_place) return;
      CopyPixels(Pixels::Dense(staged_[slice], band.columns, outputs), y, band.rows, band.columns,
                 outputs);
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

// weight [taps, outputs] = patches [taps, pixels] by y [pixels, outputs]. Each slice has its own
// sums, with the bias's as a last row, and the slices are added in order. Where few pixels make few
// slices, a task has only a part of the taps.
class WeightGradientPass {
 public:
  WeightGradientPass(const Convolution& conv, WorkspaceCutter& workspace)
      : conv_(conv),
        bands_(conv, WorthwhileWeightSlices(conv)),
        parts_(std::min(WorthwhileSlices(conv) / bands_.slices(),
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
    parallel.For(bands_.slices() * parts_, [this](int64_t task) { RunTask(task); });
    AddSlices(sums_[0], sums_[1] - sums_[0], bands_.slices(), conv_.groups * group_size_, parallel);
    ForEachOutputPanel(conv_, parallel, std::bind_front(&WeightGradientPass::UnpackPanel, this));
  }

 private:
  static constexpr int64_t kPartTaps = 256;  // Each part loads the patches again.

  void RunTask(int64_t task) const {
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
    const bool channels_last = HasChannelsLast(conv_.y);
    bands_.ForEachIn(slice, [&](const Band& band) {
      const Pixels y = Pixels::Of(conv_.y, band, outputs);
      const bool in_place =
          in_panels ||
          (channels_last && PanelsEndBy(conv_, band, conv_.y.As<float>() + conv_.y.size()));
      if (!in_place) {
        CopyPixels(y, Pixels::Dense(staged_[task], band.columns, outputs), band.rows, band.columns,
                   outputs);
      }
      const GatheredProduct product{.a = patches_.Load(task, band),
                                    .rows = patches_.taps().subspan(begin, end - begin),
                                    .depth = patches_.corners(band),
                                    .b = in_place ? y.data : staged_[task],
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
    ForEachWeight(conv_, output, [&](float* weight, int64_t tap) {
      ScatterPanel(sums + tap * columns_, count, weight, conv_.patch_size());
    });
    if (conv_.bias == nullptr) return;
    std::copy_n(sums + group_size_ - columns_, count, static_cast<float*>(conv_.bias) + output);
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
// the kernel, which fills vectors even where the channels are few.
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
        run_size_(WholePanels(run_taps_ * conv.group_inputs()) * conv.group_outputs()),
        table_rows_(std::min(DivideUp(bands_.rows(), conv.rows.stride), conv.rows.output)),
        weights_(workspace.Take<float>(conv.groups * conv.rows.kernel * row_runs_ * run_size_)),
        pixels_(workspace.Take<int64_t>(table_rows_ * table_columns_)),
        corners_(workspace.Take<int64_t>(table_rows_ * table_columns_)),
        channels_(workspace.Take<int64_t>(conv.group_outputs())),
        padded_(workspace, bands_.slices(), bands_.rows() * width_ * conv.group_inputs()) {}

  void Run(const Parallel& parallel) const {
    FillTables();
    parallel.ForRanges(conv_.groups * conv_.rows.kernel * row_runs_,
                       DivideUp(kTaskElements, run_size_), [this](int64_t begin, int64_t end) {
                         for (int64_t run = begin; run < end; ++run) PackRun(run);
                       });
    parallel.For(bands_.slices(), [&](int64_t slice) {
      bands_.ForEachIn(slice, [&](const Band& band) { RunBand(slice, band); });
    });
  }

 private:
  // The first output whose tap `tap` lies at `position` or beyond.
  static int64_t FirstReaching(const ConvolutionAxis& axis, int64_t tap, int64_t position) {
    const int64_t distance = std::max<int64_t>(position - axis.Position(0, tap), 0);
    return std::min(DivideUp(distance, axis.stride), axis.output);
  }

  // Every band takes as many columns of y as the tables have, which include all that reach it.
  void RunBand(int64_t slice, const Band& band) const {
    const ConvolutionAxis& columns = conv_.columns;
    const int64_t column = std::min(FirstReaching(columns, columns.kernel - 1, band.first_column),
                                    columns.output - table_columns_);
    const int64_t left = std::min(band.first_column, columns.Position(column, 0));
    const int64_t inputs = conv_.group_inputs();
    const Pixels padded = Pixels::Dense(padded_[slice], width_, inputs);
    std::fill_n(padded.data, band.rows * padded.row_stride + kPanelColumns, 0.0F);
    for (int64_t i = 0; i < conv_.rows.kernel; ++i) {
      AddKernelRow(band, i, column, padded.From(0, columns.Position(column, 0) - left));
    }
    CopyPixels(padded.From(0, band.first_column - left), Pixels::Of(conv_.x, band, inputs),
               band.rows, band.columns, inputs);
  }

  // A load that partly overlaps a recent store stalls, so neighbours in a row are kept apart.
  void FillTables() const {
    const int64_t step = conv_.columns.stride * conv_.group_inputs();
    const int64_t apart = DivideUp(kPanelColumns, step);
    int64_t i = 0;
    for (int64_t row = 0; row < table_rows_; ++row) {
      for (int64_t first = 0; first < apart; ++first) {
        for (int64_t column = first; column < table_columns_; column += apart, ++i) {
          pixels_[i] = row * conv_.y.strides[2] + column * conv_.y.strides[3];
          corners_[i] = row * conv_.rows.stride * width_ * conv_.group_inputs() + column * step;
        }
      }
    }
    FillMultiples(channels_, conv_.group_outputs(), conv_.y.strides[1]);
  }

  void PackRun(int64_t run) const {
    const int64_t outputs = conv_.group_outputs();
    const int64_t inputs = conv_.group_inputs();
    const Pixels taps = FilterOf(conv_, run / row_runs_ / conv_.rows.kernel * outputs)
                            .From(run / row_runs_ % conv_.rows.kernel, run % row_runs_);
    float* packed = weights_ + run * run_size_;
    const int64_t columns = run_taps_ * inputs;
    for (int64_t first = 0; first < columns; first += kPanelColumns) {
      const int64_t count = std::min(kPanelColumns, columns - first);
      int64_t offsets[kPanelColumns];
      for (int64_t i = 0; i < count; ++i) {
        offsets[i] =
            (first + i) / inputs * taps.column_stride + (first + i) % inputs * taps.channel_stride;
      }
      for (int64_t output = 0; output < outputs; ++output, packed += kPanelColumns) {
        const float* from = taps.data + output * conv_.weight.strides[0];
        std::fill_n(packed, kPanelColumns, 0.0F);
        for (int64_t i = 0; i < count; ++i) packed[i] = from[offsets[i]];
      }
    }
  }

  // From column `column` of y on, whose patches start at the first column of `padded`.
  void AddKernelRow(const Band& band, int64_t i, int64_t column, const Pixels& padded) const {
    const ConvolutionAxis& rows = conv_.rows;
    const int64_t begin = FirstReaching(rows, i, band.first_row);
    const int64_t end = FirstReaching(rows, i, band.first_row + band.rows);
    if (begin == end) return;
    const int64_t outputs = conv_.group_outputs();
    for (int64_t j = 0; j < row_runs_; ++j) {
      AddProduct(
          {.a = Pixels::Of(conv_.y, {band.image, band.group, begin, column}, outputs).data,
           .rows = {pixels_, pixels_ + (end - begin) * table_columns_},
           .depth = {channels_, channels_ + outputs},
           .b = weights_ + ((band.group * rows.kernel + i) * row_runs_ + j) * run_size_,
           .b_row_stride = kPanelColumns,
           .b_panel_stride = kPanelColumns * outputs,
           .columns = run_taps_ * conv_.group_inputs(),
           .c = padded.From(rows.Position(begin, i) - band.first_row, j * conv_.columns.dilation)
                    .data,
           .c_rows = corners_});
    }
  }

  const Convolution& conv_;
  Bands bands_;
  int64_t table_columns_, width_, run_taps_, row_runs_, run_size_, table_rows_;
  float* weights_;
  int64_t* pixels_;
  int64_t* corners_;
  int64_t* channels_;
  SliceArrays padded_;
};

template <typename Use>
void WithPass(const Convolution& conv, WorkspaceCutter& workspace, Use use) {
  switch (conv.pass) {
    case Convolution::Pass::kForward:
      return use(ForwardPass(conv, workspace));
    case Convolution::Pass::kInputGradient:
      return use(InputGradientPass(conv, workspace));
    case Convolution::Pass::kWeightGradient:
      return use(WeightGradientPass(conv, workspace));
  }
}

}  // namespace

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
