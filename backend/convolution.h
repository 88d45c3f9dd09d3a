#pragma once

#include <array>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "tally/base/tensor_spec.h"

namespace tally::internal {

// How a kernel slides along the rows or the columns of an image.
struct ConvolutionAxis {
  // Where a tap of the kernel falls for an output. Outside [0, input), that is in the padding.
  constexpr int64_t Position(int64_t at, int64_t tap) const {
    return at * stride + tap * dilation - padding;
  }

  // How many positions `outputs` neighbouring outputs reach over.
  int64_t Reach(int64_t outputs) const {
    return (outputs - 1) * stride + (kernel - 1) * dilation + 1;
  }

  int64_t input, output, kernel, stride, padding, dilation;
};

// Takes a range of a result's pixels, which are counted through the batch.
using PixelFinish = absl::FunctionRef<void(int64_t first, int64_t count)>;

using ConvolutionKey = std::array<int64_t, 22>;

// One of the three computations of a convolution, for any backend. Its result is dense: channels
// last, but row-major for a weight on the CPU. The other two operands have any strides.
struct Convolution {
  enum class Pass {
    kForward,         // Sets y from x, the weight and the bias.
    kInputGradient,   // Sets x from y and the weight.
    kWeightGradient,  // Sets the weight and the bias from x and y.
  };

  int64_t batch() const { return x.shape[0]; }
  int64_t group_inputs() const { return weight.shape[1]; }
  int64_t group_outputs() const { return weight.shape[0] / groups; }
  int64_t patch_size() const { return group_inputs() * rows.kernel * columns.kernel; }

  bool IsDepthwise() const { return groups > 1 && group_inputs() == 1 && group_outputs() == 1; }
  const TensorView& result() const {
    if (pass == Pass::kWeightGradient) return weight;
    return pass == Pass::kForward ? y : x;
  }

  // The call that this is a part of, or else this one. Only its shapes and layouts are of use.
  Convolution Whole() const;

  // In multiply-adds, and capped so that a dry run of any size cannot overflow.
  int64_t Cost() const;

  // For a cache of what a library has prepared: everything but the data and the images' strides.
  ConvolutionKey Key() const;

  Pass pass;
  TensorView x, weight, y;  // [N, C, H, W], [O, C / groups, KH, KW] and [N, O, OH, OW].
  void* bias;               // O values, or null.
  ConvolutionAxis rows, columns;
  int64_t groups;

  // If this is a part of a call, the batch of that call. The CPU then gives the bits of the whole.
  int64_t whole_batch = 0;

  // Whether an algorithm may transform the operands, as Winograd's or an FFT does.
  bool winograd = true;

  DType bias_type = DType::kFloat32;  // Each operand may be float32 or bfloat16.

  // On the CPU, this gets each pixel of a result of images once, as soon as all its channels are
  // final and while they are in the cache. It may change them. Float64 never calls it.
  const PixelFinish* finish = nullptr;
};

// A dense array whose second axis is the innermost in memory.
TensorSpec WithChannelsLast(DType dtype, const Shape& shape);

inline bool HasChannelsLast(const TensorSpec& spec) {
  return spec.SameLayout(WithChannelsLast(spec.dtype, spec.shape));
}

}  // namespace tally::internal
