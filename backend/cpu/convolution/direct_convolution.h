// What the direct kernels share. Each pass is a GatheredProduct for each band of an image.
#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "tally/backend/cpu/convolution/image_bands.h"

namespace tally::internal {

extern const ConvolutionAlgorithm kDirectForward;
extern const ConvolutionAlgorithm kDirectStreamedForward;
extern const ConvolutionAlgorithm kDirectInputGradient;
extern const ConvolutionAlgorithm kDirectWeightGradient;

// The weights of one output channel, as pixels.
inline Pixels FilterOf(const Convolution& conv, int64_t output) {
  return Pixels::Of(conv.weight, {.image = output}, 0);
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

// Calls visit(group, first output in the group, count) for each panel of each group's outputs.
void ForEachOutputPanel(const Convolution& conv, const Parallel& parallel,
                        absl::FunctionRef<void(int64_t, int64_t, int64_t)> visit);

bool OutputIsInRows(const Convolution& conv);

// Whether the rows of y are whole panels, so that products can always use it where it lies.
bool OutputIsInPanels(const Convolution& conv);

// Whether a panel that starts in `band` of y, which is in rows, ends by pixel `end`.
bool PanelsEndBy(const Convolution& conv, const Bands& bands, const Band& band, int64_t end);

// Room for a band of y in each slot, unless y is in panels.
SliceArrays StagedOutputs(const Convolution& conv, const Bands& bands, int64_t slots,
                          WorkspaceCutter& workspace);

}  // namespace tally::internal
