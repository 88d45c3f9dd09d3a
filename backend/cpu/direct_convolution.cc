// Each pass is a GatheredProduct for each band of an image. Its constructor cuts up the workspace.

#include "tally/backend/cpu/direct_convolution.h"

#include <algorithm>

#include "tally/backend/cpu/gathered_product.h"
#include "tally/backend/cpu/image_bands.h"
#include "tally/backend/cpu/patches.h"

namespace tally::internal {
namespace {

// Where column `column` starts, in a matrix of `rows` rows that is packed panel after panel.
int64_t PackedColumn(int64_t column, int64_t rows) {
  return column / kPanelColumns * rows * kPanelColumns + column % kPanelColumns;
}

void FillMultiples(int64_t* table, int64_t count, int64_t step) {
  for (int64_t i = 0; i < count; ++i) table[i] = i * step;
}

// The weights of one output channel, as pixels.
Pixels FilterOf(const Convolution& conv, int64_t output) {
  return Pixels::Of(conv.weight, {.image = output}, 0);
}

// Whether products can use y where it lies: its rows are then whole panels.
bool OutputIsInPanels(const Convolution& conv) {
  return conv.group_outputs() % kPanelColumns == 0 && HasChannelsLast(conv.y);
}

SliceArrays StagedOutputs(const Convolution& conv, const Bands& bands, WorkspaceCutter& workspace) {
  const int64_t size = bands.rows() * conv.columns.output * conv.group_outputs();
  return {workspace, bands.slices(), OutputIsInPanels(conv) ? 0 : size};
}

// y [pixels, outputs] = patches [pixels, taps] by weight [taps, outputs].
class ForwardPass {
 public:
  ForwardPass(const Convolution& conv, WorkspaceCutter& workspace)
      : conv_(conv),
        bands_(conv, conv.rows.output, WorthwhileSlices(conv)),
        patches_(conv, bands_, workspace),
        columns_(WholePanels(conv.group_outputs())),
        weights_(workspace.Take<float>(conv.groups * columns_ * conv.patch_size())),
        biases_(workspace.Take<float>(conv.groups * columns_)),
        result_rows_(workspace.Take<int64_t>(bands_.rows() * conv.columns.output)),
        staged_(StagedOutputs(conv, bands_, workspace)) {}

  void Run(const Parallel& parallel) const {
    const int64_t outputs = conv_.group_outputs();
    const int64_t width = conv_.columns.output;
    const bool in_place = OutputIsInPanels(conv_);
    patches_.FillTables();
    FillMultiples(result_rows_, bands_.rows() * width, in_place ? conv_.y.shape[1] : outputs);
    const int64_t grain = DivideUp(kTaskElements, kPanelColumns * conv_.patch_size());
    parallel.ForRanges(conv_.groups * columns_, grain * kPanelColumns,
                       [this](int64_t begin, int64_t end) { PackWeights(begin, end); });
    parallel.For(bands_.slices(), [&](int64_t slice) {
      bands_.ForEachIn(slice, [&](const Band& band) {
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
        CopyPixels(Pixels::Dense(staged_[slice], width, outputs), y, band.rows, width, outputs);
      });
    });
  }

 private:
  void PackWeights(int64_t begin, int64_t end) const {
    const int64_t inputs = conv_.group_inputs();
    const int64_t tap = inputs * kPanelColumns;
    std::fill(weights_ + begin * conv_.patch_size(), weights_ + end * conv_.patch_size(), 0.0F);
    std::fill(biases_ + begin, biases_ + end, 0.0F);
    for (int64_t column = begin; column < end; ++column) {
      if (column % columns_ >= conv_.group_outputs()) continue;
      const int64_t output = column / columns_ * conv_.group_outputs() + column % columns_;
      const Pixels packed{weights_ + PackedColumn(column, conv_.patch_size()),
                          conv_.columns.kernel * tap, tap, kPanelColumns};
      CopyPixels(FilterOf(conv_, output), packed, conv_.rows.kernel, conv_.columns.kernel, inputs);
      if (conv_.bias != nullptr) biases_[column] = static_cast<const float*>(conv_.bias)[output];
    }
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
// sums, with the bias's as a last row, and the slices are added in order.
class WeightGradientPass {
 public:
  WeightGradientPass(const Convolution& conv, WorkspaceCutter& workspace)
      : conv_(conv),
        bands_(conv, conv.rows.output, WorthwhileWeightSlices(conv)),
        patches_(conv, bands_, workspace),
        columns_(WholePanels(conv.group_outputs())),
        group_size_((conv.patch_size() + 1) * columns_),
        result_rows_(workspace.Take<int64_t>(conv.patch_size())),
        staged_(StagedOutputs(conv, bands_, workspace)),
        sums_(workspace, bands_.slices(), conv.groups * group_size_) {}

  void Run(const Parallel& parallel) const {
    const int64_t size = conv_.groups * group_size_;
    patches_.FillTables();
    FillMultiples(result_rows_, conv_.patch_size(), columns_);
    parallel.For(bands_.slices(), [&](int64_t slice) {
      std::fill_n(sums_[slice], size, 0.0F);
      bands_.ForEachIn(slice, [&](const Band& band) { AddBand(slice, band); });
    });
    AddSlices(sums_[0], sums_[1] - sums_[0], bands_.slices(), size, parallel);
    parallel.ForRanges(conv_.y.shape[1], DivideUp(kTaskElements, conv_.patch_size()),
                       [this](int64_t begin, int64_t end) {
                         for (int64_t output = begin; output < end; ++output) Unpack(output);
                       });
  }

 private:
  void AddBand(int64_t slice, const Band& band) const {
    const int64_t outputs = conv_.group_outputs();
    const bool in_place = OutputIsInPanels(conv_);
    const Pixels y = Pixels::Of(conv_.y, band, outputs);
    if (!in_place) {
      const int64_t width = conv_.columns.output;
      CopyPixels(y, Pixels::Dense(staged_[slice], width, outputs), band.rows, width, outputs);
    }
    const GatheredProduct product{.a = patches_.Load(slice, band),
                                  .rows = patches_.taps(),
                                  .depth = patches_.corners(band),
                                  .b = in_place ? y.data : staged_[slice],
                                  .b_row_stride = in_place ? conv_.y.shape[1] : outputs,
                                  .b_panel_stride = kPanelColumns,
                                  .columns = outputs,
                                  .c = sums_[slice] + band.group * group_size_,
                                  .c_rows = result_rows_};
    AddProduct(product);
    if (conv_.bias != nullptr) AddRowsOfB(product, product.c + group_size_ - columns_);
  }

  void Unpack(int64_t output) const {
    const int64_t outputs = conv_.group_outputs();
    const int64_t tap = conv_.group_inputs() * columns_;
    float* sums = sums_[0] + output / outputs * group_size_ + output % outputs;
    CopyPixels({sums, conv_.columns.kernel * tap, tap, columns_}, FilterOf(conv_, output),
               conv_.rows.kernel, conv_.columns.kernel, conv_.group_inputs());
    if (conv_.bias != nullptr)
      static_cast<float*>(conv_.bias)[output] = sums[group_size_ - columns_];
  }

  const Convolution& conv_;
  Bands bands_;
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
        bands_(conv, conv.rows.input, WorthwhileSlices(conv)),
        width_(conv.columns.input + 2 * conv.columns.padding),
        run_taps_(conv.columns.dilation == 1 ? conv.columns.kernel : 1),
        row_runs_(conv.columns.kernel / run_taps_),
        run_size_(WholePanels(run_taps_ * conv.group_inputs()) * conv.group_outputs()),
        table_rows_(std::min(DivideUp(bands_.rows(), conv.rows.stride), conv.rows.output)),
        weights_(workspace.Take<float>(conv.groups * conv.rows.kernel * row_runs_ * run_size_)),
        pixels_(workspace.Take<int64_t>(table_rows_ * conv.columns.output)),
        corners_(workspace.Take<int64_t>(table_rows_ * conv.columns.output)),
        channels_(workspace.Take<int64_t>(conv.group_outputs())),
        padded_(workspace, bands_.slices(), bands_.rows() * width_ * conv.group_inputs()) {}

  void Run(const Parallel& parallel) const {
    FillTables();
    parallel.ForRanges(conv_.groups * conv_.rows.kernel * row_runs_,
                       DivideUp(kTaskElements, run_size_), [this](int64_t begin, int64_t end) {
                         for (int64_t run = begin; run < end; ++run) PackRun(run);
                       });
    const int64_t inputs = conv_.group_inputs();
    parallel.For(bands_.slices(), [&](int64_t slice) {
      const Pixels padded = Pixels::Dense(padded_[slice], width_, inputs);
      bands_.ForEachIn(slice, [&](const Band& band) {
        std::fill_n(padded.data, band.rows * padded.row_stride + kPanelColumns, 0.0F);
        for (int64_t i = 0; i < conv_.rows.kernel; ++i) AddKernelRow(band, i, padded);
        CopyPixels(padded.From(0, conv_.columns.padding), Pixels::Of(conv_.x, band, inputs),
                   band.rows, conv_.columns.input, inputs);
      });
    });
  }

 private:
  // A load that partly overlaps a recent store stalls, so neighbours in a row are kept apart.
  void FillTables() const {
    const int64_t step = conv_.columns.stride * conv_.group_inputs();
    const int64_t apart = DivideUp(kPanelColumns, step);
    int64_t i = 0;
    for (int64_t row = 0; row < table_rows_; ++row) {
      for (int64_t first = 0; first < apart; ++first) {
        for (int64_t column = first; column < conv_.columns.output; column += apart, ++i) {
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
    std::fill_n(packed, run_size_, 0.0F);
    for (int64_t column = 0; column < run_taps_ * inputs; ++column) {
      const float* from =
          taps.From(0, column / inputs).data + column % inputs * taps.channel_stride;
      float* to = packed + PackedColumn(column, outputs);
      for (int64_t o = 0; o < outputs; ++o)
        to[o * kPanelColumns] = from[o * conv_.weight.strides[0]];
    }
  }

  void AddKernelRow(const Band& band, int64_t i, const Pixels& padded) const {
    const ConvolutionAxis& rows = conv_.rows;
    const auto first_reaching = [&](int64_t row) {
      const int64_t distance = std::max<int64_t>(row - rows.Position(0, i), 0);
      return std::min(DivideUp(distance, rows.stride), rows.output);
    };
    const int64_t begin = first_reaching(band.first_row);
    const int64_t end = first_reaching(band.first_row + band.rows);
    if (begin == end) return;
    const int64_t outputs = conv_.group_outputs();
    for (int64_t j = 0; j < row_runs_; ++j) {
      AddProduct(
          {.a = Pixels::Of(conv_.y, {band.image, band.group, begin}, outputs).data,
           .rows = {pixels_, pixels_ + (end - begin) * conv_.columns.output},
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
  int64_t width_, run_taps_, row_runs_, run_size_, table_rows_;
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
