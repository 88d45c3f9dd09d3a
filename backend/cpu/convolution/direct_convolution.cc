#include "tally/backend/cpu/convolution/direct_convolution.h"

#include <algorithm>

#include "tally/backend/cpu/convolution/convolve.h"

namespace tally::internal {

void ForEachOutputPanel(const Convolution& conv, const Parallel& parallel,
                        absl::FunctionRef<void(int64_t, int64_t, int64_t)> visit) {
  const int64_t columns = WholePanels(conv.group_outputs());
  ForEachPanel(conv.groups * columns, conv.patch_size(), parallel, [&](int64_t at, int64_t count) {
    visit(at / columns, at % columns, std::min(count, conv.group_outputs() - at % columns));
  });
}

bool OutputIsInRows(const Convolution& conv) {
  return conv.y.dtype == DType::kFloat32 && HasChannelsLast(conv.y);
}

bool OutputIsInPanels(const Convolution& conv) {
  return conv.group_outputs() % kPanelColumns == 0 && OutputIsInRows(conv);
}

bool PanelsEndBy(const Convolution& conv, const Bands& bands, const Band& band, int64_t end) {
  return (end - bands.FirstPixelOf(band) - band.pixels()) * conv.y.shape[1] >=
         band.group * conv.group_outputs() + kPanelColumns;
}

SliceArrays StagedOutputs(const Convolution& conv, const Bands& bands, int64_t slots,
                          WorkspaceCutter& workspace) {
  return {workspace, slots, OutputIsInPanels(conv) ? 0 : bands.pixels() * conv.group_outputs()};
}

bool StreamsWeight(const Convolution& conv) {
  return conv.pass == Convolution::Pass::kForward && conv.groups == 1 &&
         conv.group_outputs() % kPanelColumns == 0 && conv.group_outputs() >= 4 * kPartColumns &&
         conv.x.size() <= conv.weight.size();
}

const ConvolutionAlgorithm& DirectAlgorithm(const Convolution& conv) {
  if (conv.pass == Convolution::Pass::kInputGradient) return kDirectInputGradient;
  if (conv.pass == Convolution::Pass::kWeightGradient) return kDirectWeightGradient;
  return StreamsWeight(conv) ? kDirectStreamedForward : kDirectForward;
}

}  // namespace tally::internal
