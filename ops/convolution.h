#pragma once

#include <cstdint>

#include "tally/ndarray/ndarray.h"
#include "tally/ops/size2d.h"

namespace tally {

// A convolution along one axis takes single numbers.
struct ConvolutionOptions {
  Size2d stride = 1;
  Size2d padding = 0;   // Zeros, on both sides.
  Size2d dilation = 1;  // The distance between the kernel's taps.
  int64_t groups = 1;   // Each group of output channels reads its own group of input channels.
};

// PyTorch's conv2d of `x` [N, C, H, W] with `weight` [O, C / groups, KH, KW], or its conv1d of
// [N, C, L] with [O, C / groups, K]. `bias` is [O]. The result lies in memory with channels last.
NDArray Convolve(const NDArray& x, const NDArray& weight, const ConvolutionOptions& options = {},
                 const Name& name = {});
NDArray Convolve(const NDArray& x, const NDArray& weight, const NDArray& bias,
                 const ConvolutionOptions& options = {}, const Name& name = {});

}  // namespace tally
