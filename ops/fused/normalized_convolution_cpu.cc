#include "tally/backend/cpu/convolution/convolve.h"
#include "tally/backend/cpu/cpu_call.h"
#include "tally/ops/convolution/convolution_op.h"
#include "tally/ops/fused/normalized_convolution.h"

namespace tally::internal {

void NormalizedConvolutionOp::Produce(const CpuCall& call, const Epilogue& epilogue) const {
  Convolution conv = static_cast<const ImagePassOp&>(convolution_->Unwrapped()).Describe(call);
  const TensorView& result = conv.result();
  const int64_t channels = result.shape[1];
  const auto normalize = [&](int64_t first, int64_t count) {
    const TensorView pixels{TensorSpec::RowMajor(result.dtype, {count, channels}),
                            result.As<std::byte>() + first * channels * SizeOf(result.dtype)};
    Normalize(CpuCall{call, Parallel::Alone()}, pixels, {});
    epilogue.Apply({first * channels, count * channels});
  };
  const PixelFinish finish = normalize;
  conv.finish = &finish;
  ConvolveOnCpu(conv, call.workspace, call.parallel);
}

}  // namespace tally::internal
