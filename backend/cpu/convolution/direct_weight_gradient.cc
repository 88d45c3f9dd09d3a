// The direct kernels' gradient of the weight and the bias.

#include <algorithm>
#include <functional>

#include "tally/backend/cpu/convolution/direct_convolution.h"
#include "tally/backend/cpu/gemm/gathered_product.h"

namespace tally::internal {
namespace {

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

}  // namespace

constexpr ConvolutionAlgorithm kDirectWeightGradient =
    ConvolutionAlgorithm::Of<WeightGradientPass>();

}  // namespace tally::internal
