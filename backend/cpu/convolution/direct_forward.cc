// The direct kernels' forward pass.

#include <algorithm>
#include <functional>

#include "tally/backend/cpu/convolution/direct_convolution.h"
#include "tally/backend/cpu/gemm/gathered_product.h"

namespace tally::internal {
namespace {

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

}  // namespace

constexpr ConvolutionAlgorithm kDirectForward = ConvolutionAlgorithm::Of<ForwardPass>();
constexpr ConvolutionAlgorithm kDirectStreamedForward =
    ConvolutionAlgorithm::Of<StreamedForwardPass>();

}  // namespace tally::internal
