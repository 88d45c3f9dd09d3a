#include "tally/backend/cpu/convolution/convolve.h"
#include "tally/backend/cpu/cpu_call.h"
#include "tally/ops/common/shape_rules.h"
#include "tally/ops/common/splits.h"
#include "tally/ops/convolution/convolution_op.h"

namespace tally::internal {

size_t ConvolutionPassOp::CpuWorkspaceBytes(InputSpecs inputs) const {
  return internal::CpuWorkspaceBytes(Planned(inputs));
}

Splits ImagePassOp::SplitsOf(InputSpecs inputs, InputSpecs outputs) const {
  if (!KeepsBitsInParts(Planned(inputs))) return {};
  Splits splits = SplitsOfRows(inputs, outputs, 1, 1);
  // One image alone would hide any gaps between them, which rule out some algorithms.
  const TensorSpec& images = inputs[0];
  const TensorSpec one{images.dtype, ReplaceAxis(images.shape, 0, {1}), images.strides};
  for (Split& split : splits) {
    if (HasChannelsLast(one) && !HasChannelsLast(images)) split.least_length = 2;
  }
  return splits;
}

void ConvolutionPassOp::Run(const CpuCall& call, const Epilogue& epilogue) const {
  Convolution conv = Describe(call);
  const auto apply = [&, channels = conv.result().shape[1]](int64_t first, int64_t count) {
    epilogue.Apply({first * channels, count * channels});
  };
  const PixelFinish finish = apply;
  if (!epilogue.empty()) conv.finish = &finish;
  ConvolveOnCpu(conv, call.workspace, call.parallel);
}

}  // namespace tally::internal
