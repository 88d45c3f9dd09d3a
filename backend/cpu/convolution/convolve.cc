#include "tally/backend/cpu/convolution/convolve.h"

#include <algorithm>
#include <cstring>
#include <new>

#include "tally/backend/cpu/convolution/onednn_slices.h"
#include "tally/backend/cpu/convolution/slices.h"
#include "tally/base/heap.h"

namespace tally::internal {
namespace {

double& ElementAt(const TensorView& view, int64_t i, int64_t j, int64_t row, int64_t column) {
  const Strides& strides = view.strides;
  return view
      .As<double>()[i * strides[0] + j * strides[1] + row * strides[2] + column * strides[3]];
}

// Adds to the pass's result every product that involves one element of y.
void AddTerms(const Convolution& conv, int64_t image, int64_t output, int64_t row, int64_t column) {
  const int64_t first_input = output / conv.group_outputs() * conv.group_inputs();
  double& y = ElementAt(conv.y, image, output, row, column);
  if (auto* bias = static_cast<double*>(conv.bias)) {
    if (conv.pass == Convolution::Pass::kForward) y += bias[output];
    if (conv.pass == Convolution::Pass::kWeightGradient) bias[output] += y;
  }
  for (int64_t i = 0; i < conv.rows.kernel; ++i) {
    for (int64_t j = 0; j < conv.columns.kernel; ++j) {
      const int64_t h = conv.rows.Position(row, i);
      const int64_t w = conv.columns.Position(column, j);
      if (h < 0 || h >= conv.rows.input || w < 0 || w >= conv.columns.input) continue;
      for (int64_t input = 0; input < conv.group_inputs(); ++input) {
        double& x = ElementAt(conv.x, image, first_input + input, h, w);
        double& weight = ElementAt(conv.weight, output, input, i, j);
        if (conv.pass == Convolution::Pass::kForward) y += x * weight;
        if (conv.pass == Convolution::Pass::kInputGradient) x += y * weight;
        if (conv.pass == Convolution::Pass::kWeightGradient) weight += x * y;
      }
    }
  }
}

void ClearResult(const Convolution& conv) {
  const TensorView& result = conv.result();
  if (result.size() == 0) return;
  std::memset(result.data, 0, result.bytes());
  if (conv.pass == Convolution::Pass::kWeightGradient && conv.bias != nullptr) {
    std::memset(conv.bias, 0, result.shape[0] * SizeOf(conv.bias_type));
  }
}

// Each task owns one index along the first axis of the result.
void ConvolveDoubles(const Convolution& conv, const Parallel& parallel) {
  ClearResult(conv);
  const bool by_output = conv.pass == Convolution::Pass::kWeightGradient;
  parallel.For(conv.y.shape[by_output ? 1 : 0], [&](int64_t own) {
    for (int64_t other = 0; other < conv.y.shape[by_output ? 0 : 1]; ++other) {
      for (int64_t row = 0; row < conv.rows.output; ++row) {
        for (int64_t column = 0; column < conv.columns.output; ++column) {
          AddTerms(conv, by_output ? other : own, by_output ? own : other, row, column);
        }
      }
    }
  });
}

// With fewer pixels in the batch, most of the time goes to rearranging the weight.
bool HasFewPixels(const Convolution& conv) { return conv.y.size() <= 128 * conv.y.shape[1]; }

// oneDNN needs channels that fill its vectors, or one to a group. It has a thread only for whole
// images, whereas the direct kernels also share out their rows.
bool SuitsOneDnn(const Convolution& conv) {
  for (const DType dtype : {conv.x.dtype, conv.weight.dtype, conv.y.dtype, conv.bias_type}) {
    if (dtype != DType::kFloat32) return false;
  }
  if (!HasChannelsLast(conv.x) || !HasChannelsLast(conv.y) || !conv.weight.IsDense()) return false;
  if (conv.IsDepthwise()) return true;
  return conv.group_inputs() % 16 == 0 && conv.group_outputs() % 16 == 0 &&
         (HasFewPixels(conv) ? !StreamsWeight(conv) : conv.batch() >= 4);
}

// Of the convolutions that suit it. Without AVX-512, the direct kernels win two of the passes. And
// only they share out a weight's gradient over few pixels.
bool OneDnnIsQuicker(const Convolution& conv) {
  if (conv.IsDepthwise() || conv.pass == Convolution::Pass::kInputGradient) return true;
  if (HasFewPixels(conv)) return conv.pass == Convolution::Pass::kForward;
  // hwy::SupportedTargets would enable again, in mid-run, the targets that a program has disabled.
#ifdef __x86_64__
  return __builtin_cpu_supports("avx512bw");
#else
  return false;
#endif
}

// Spreading a few output channels over x is mostly loads and stores. With a stride of 1, the
// input's gradient is also a forward pass over y, by a view of the weight that is turned around.
Convolution ForDirectKernels(const Convolution& conv) {
  const auto can_turn = [](const ConvolutionAxis& axis) {
    return axis.stride == 1 && axis.padding < axis.Reach(1);
  };
  if (conv.pass != Convolution::Pass::kInputGradient || conv.groups > 1 || !can_turn(conv.rows) ||
      !can_turn(conv.columns) ||
      conv.group_outputs() >= std::min<int64_t>(conv.group_inputs(), 16)) {
    return conv;
  }
  const auto turn = [](const ConvolutionAxis& axis) {
    return ConvolutionAxis{
        axis.output, axis.input, axis.kernel, 1, axis.Reach(1) - 1 - axis.padding, axis.dilation};
  };
  const Shape& shape = conv.weight.shape;
  const Strides& strides = conv.weight.strides;
  TensorView weight{{conv.weight.dtype,
                     {shape[1], shape[0], shape[2], shape[3]},
                     {strides[1], strides[0], -strides[2], -strides[3]}}};
  if (conv.weight.data != nullptr) {
    const int64_t last_tap = (shape[2] - 1) * strides[2] + (shape[3] - 1) * strides[3];
    weight.data = conv.weight.As<std::byte>() + last_tap * SizeOf(weight.dtype);
  }
  return {.pass = Convolution::Pass::kForward,
          .x = conv.y,
          .weight = weight,
          .y = conv.x,
          .bias = nullptr,
          .rows = turn(conv.rows),
          .columns = turn(conv.columns),
          .groups = 1,
          .finish = conv.finish};
}

bool IsOfDoubles(const Convolution& conv) { return conv.x.dtype == DType::kFloat64; }

}  // namespace

size_t OneDnnWorkspaceBytes(const Convolution& conv) {
  WorkspaceCutter sizes;
  const DnnSlices slices(conv, sizes);
  return sizes.bytes();
}

size_t CpuWorkspaceBytes(const Convolution& conv) {
  if (conv.batch() == 0 || IsOfDoubles(conv)) return 0;
  const Convolution whole = conv.Whole();
  if (SuitsWinograd(whole)) return WinogradAlgorithm(conv).workspace_bytes(conv);
  const Convolution direct = ForDirectKernels(conv);
  return std::max(DirectAlgorithm(direct).workspace_bytes(direct),
                  SuitsOneDnn(whole) ? OneDnnWorkspaceBytes(conv) : 0);
}

bool KeepsBitsInParts(const Convolution& conv) {
  const Convolution whole = conv.Whole();
  return IsOfDoubles(whole) || SuitsWinograd(whole) || !SuitsOneDnn(whole);
}

void ConvolveOnCpu(const Convolution& conv, std::span<std::byte> workspace,
                   const Parallel& parallel) try {
  if (conv.batch() == 0) return ClearResult(conv);
  if (IsOfDoubles(conv)) return ConvolveDoubles(conv, parallel);
  const Convolution whole = conv.Whole();
  if (SuitsWinograd(whole)) return WinogradAlgorithm(conv).run(conv, workspace, parallel);
  if (SuitsOneDnn(whole) && OneDnnIsQuicker(conv) && TryOneDnn(conv, workspace, parallel)) return;
  const Convolution direct = ForDirectKernels(conv);
  DirectAlgorithm(direct).run(direct, workspace, parallel);
} catch (const std::bad_alloc&) {
  ThrowOutOfHeap();
}

}  // namespace tally::internal
