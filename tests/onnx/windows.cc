// Convolution, pooling and resizing. A case goes straight to Tally's operator where that has the
// options; otherwise its windows are first laid out by Concat and Gather.

#include <algorithm>
#include <cmath>
#include <span>
#include <stdexcept>

#include "tests/onnx/node.h"

namespace tally::testing {
namespace {

// How windows lie along one axis of the input.
struct OnnxWindow {
  int64_t extent() const { return (kernel - 1) * dilation + 1; }
  int64_t Position(int64_t window, int64_t tap) const {
    return window * stride + tap * dilation - before;
  }

  int axis;
  int64_t size, kernel, stride, dilation, before, after;
  int64_t count = 0;
};

std::vector<OnnxWindow> OnnxWindows(OnnxNode& node, const OnnxInts& kernel, bool round_up) {
  const size_t rank = kernel.size();
  const OnnxInts strides = node.Get("strides", OnnxInts(rank, 1));
  const OnnxInts dilations = node.Get("dilations", OnnxInts(rank, 1));
  const OnnxInts pads = node.Get("pads", OnnxInts(2 * rank, 0));
  const auto rule = node.Get<std::string>("auto_pad", "NOTSET");
  std::vector<OnnxWindow> windows;
  for (size_t i = 0; i < rank; ++i) {
    const int axis = static_cast<int>(i) + 2;
    OnnxWindow w = {axis,       node[0].shape()[axis], kernel[i], strides.at(i), dilations.at(i),
                    pads.at(i), pads.at(rank + i)};
    if (rule == "SAME_UPPER" || rule == "SAME_LOWER") {
      const int64_t total =
          std::max<int64_t>((w.size - 1) / w.stride * w.stride + w.extent() - w.size, 0);
      w.before = rule == "SAME_UPPER" ? total / 2 : total - total / 2;
      w.after = total - w.before;
    } else if (rule != "NOTSET" && rule != "VALID") {
      throw std::invalid_argument("no mapping for auto_pad = " + rule);
    }
    const int64_t room = w.before + w.size + w.after - w.extent();
    w.count = room / w.stride + 1;
    // Rounding up never adds a window that starts beyond the input.
    if (round_up && room % w.stride != 0 && w.Position(w.count, 0) < w.size) ++w.count;
    windows.push_back(w);
  }
  return windows;
}

// Of the last two axes, or of the only one.
Size2d OnnxSize(const std::vector<OnnxWindow>& windows, int64_t OnnxWindow::* field) {
  return {windows[windows.size() == 1 ? 0 : windows.size() - 2].*field, windows.back().*field};
}

NDArray OnnxPadded(const NDArray& x, int axis, int64_t before, int64_t after, double value) {
  const auto filler = [&](int64_t size) {
    OnnxInts dims(x.shape().dims().begin(), x.shape().dims().end());
    dims[axis] = size;
    return Full(x.device(), Shape(dims), value, x.dtype());
  };
  return Concat({filler(before), x, filler(after)}, axis);
}

// `x` at `positions` of the window's axis, and `filler` for those outside it.
NDArray OnnxTaps(const NDArray& x, const OnnxWindow& w, OnnxInts positions, double filler) {
  for (int64_t& position : positions) position = position < 0 ? w.size : std::min(position, w.size);
  return Gather(OnnxPadded(x, w.axis, 0, 1, filler), w.axis,
                FromVector(x.device(), positions, {std::ssize(positions)}));
}

// A sum over the kernel's depth, of plane convolutions whose batch takes in the input's depth.
NDArray OnnxConvolveVolume(const NDArray& x, const NDArray& weight, const OnnxWindow& depth,
                           const ConvolutionOptions& options) {
  std::vector<NDArray> terms;
  for (int64_t tap = 0; tap < depth.kernel; ++tap) {
    OnnxInts positions(depth.count);
    for (int64_t i = 0; i < depth.count; ++i) positions[i] = depth.Position(i, tap);
    const NDArray planes = Transpose(OnnxTaps(x, depth, positions, 0), 1, 2);
    const NDArray y =
        Convolve(Reshape(planes, {-1, x.shape()[1], x.shape()[3], x.shape()[4]}),
                 Gather(weight, 2, FromVector<int64_t>(x.device(), {tap}, {})), options);
    terms.push_back(Reshape(y, {-1, depth.count, y.shape()[1], y.shape()[2], y.shape()[3]}));
  }
  return Transpose(Sum(Stack(terms), 0), 1, 2);
}

using OnnxPooling = decltype(&MaxPool);

// Lays the windows of one axis end to end, and pools those.
NDArray OnnxPoolAlong(const NDArray& x, const OnnxWindow& w, OnnxPooling pool, bool count_padding) {
  OnnxInts positions;
  std::vector<float> counted(w.count);
  for (int64_t window = 0; window < w.count; ++window) {
    for (int64_t tap = 0; tap < w.kernel; ++tap) {
      const int64_t at = positions.emplace_back(w.Position(window, tap));
      if (count_padding ? at < w.size + w.after : at >= 0 && at < w.size) ++counted[window];
    }
  }
  const double filler = pool == MaxPool ? -kOnnxInfinity : 0;
  const NDArray taps = Transpose(OnnxTaps(x, w, positions, filler), w.axis, -1);
  OnnxInts dims(taps.shape().dims().begin(), taps.shape().dims().end());
  dims.back() = w.count;
  NDArray y =
      Reshape(pool(Reshape(taps, {1, -1, std::ssize(positions)}), w.kernel, {}, {}), Shape(dims));
  if (pool != MaxPool)
    y = y * static_cast<double>(w.kernel) / FromVector(x.device(), counted, {w.count});
  return Transpose(y, w.axis, -1);
}

NDArray OnnxPool(OnnxNode& node, OnnxPooling pool, bool count_padding) {
  const bool round_up = node.Get("ceil_mode", 0) != 0;
  const auto windows = OnnxWindows(node, node.Get("kernel_shape", OnnxInts()), round_up);
  const auto symmetric = [](const OnnxWindow& w) { return w.before == w.after; };
  NDArray x = Cast(node[0], DType::kFloat32);
  if (windows.size() <= 2 && std::ranges::all_of(windows, symmetric)) {
    const PoolOptions options = {.stride = OnnxSize(windows, &OnnxWindow::stride),
                                 .padding = OnnxSize(windows, &OnnxWindow::before),
                                 .dilation = OnnxSize(windows, &OnnxWindow::dilation),
                                 .ceil_mode = round_up,
                                 .count_padding = count_padding};
    x = pool(x, OnnxSize(windows, &OnnxWindow::kernel), options, {});
  } else {
    for (const OnnxWindow& window : windows) x = OnnxPoolAlong(x, window, pool, count_padding);
  }
  return Cast(x, node[0].dtype());
}

}  // namespace

NDArray OnnxConv(OnnxNode& node) {
  const NDArray& weight = node[1];
  const auto kernel = weight.shape().dims().subspan(2);
  auto windows = OnnxWindows(node, node.Get("kernel_shape", OnnxInts(kernel.begin(), kernel.end())),
                             /*round_up=*/false);
  NDArray x = node[0];
  for (OnnxWindow& w : windows) {
    if (w.before == w.after) continue;
    x = OnnxPadded(x, w.axis, w.before, w.after, 0);
    w.size = x.shape()[w.axis];
    w.before = w.after = 0;
  }
  const ConvolutionOptions options = {.stride = OnnxSize(windows, &OnnxWindow::stride),
                                      .padding = OnnxSize(windows, &OnnxWindow::before),
                                      .dilation = OnnxSize(windows, &OnnxWindow::dilation),
                                      .groups = node.Get("group", 1)};
  if (windows.size() != 3)
    return node.HasInput(2) ? Convolve(x, weight, node[2], options) : Convolve(x, weight, options);
  const NDArray y = OnnxConvolveVolume(x, weight, windows.front(), options);
  return node.HasInput(2) ? y + Reshape(node[2], {-1, 1, 1, 1}) : y;
}

NDArray OnnxConvTranspose(OnnxNode& node) {
  node.PassOver("kernel_shape");
  const size_t rank = node[0].shape().dims().size() - 2;
  if (rank > 2) throw OnnxInexpressible("transposed convolution of volumes");
  const OnnxInts strides = node.Get("strides", OnnxInts(rank, 1));
  const OnnxInts dilations = node.Get("dilations", OnnxInts(rank, 1));
  const OnnxInts extra = node.Get("output_padding", OnnxInts(rank, 0));
  const OnnxInts pads = node.Get("pads", OnnxInts(2 * rank, 0));
  if (!std::ranges::equal(std::span(pads).first(rank), std::span(pads).last(rank)))
    throw std::invalid_argument("no mapping for uneven pads");
  const TransposedConvolutionOptions options = {.stride = {strides[0], strides.back()},
                                                .padding = {pads[0], pads.back()},
                                                .output_padding = {extra[0], extra.back()},
                                                .dilation = {dilations[0], dilations.back()},
                                                .groups = node.Get("group", 1)};
  const NDArray y = node.HasInput(2) ? ConvolveTransposed(node[0], node[1], node[2], options)
                                     : ConvolveTransposed(node[0], node[1], options);
  // Where the result's sizes are prescribed, it is cropped or extended to them.
  const bool same = node.Get<std::string>("auto_pad", "NOTSET") == "SAME_UPPER";
  const OnnxInts dims = OnnxDims(y);
  const OnnxInts sizes = node.Get("output_shape", OnnxInts(dims.begin() + 2, dims.end()));
  OnnxInts amounts;
  for (size_t i = rank; i-- > 0;) {
    const int64_t more = (same ? OnnxDims(node[0])[i + 2] * strides[i] : sizes[i]) - dims[i + 2];
    amounts.insert(amounts.end(), {more / 2, more - more / 2});
  }
  return Pad(y, amounts);
}

// Also for Upsample, whose scales are its second input.
NDArray OnnxResize(OnnxNode& node) {
  const NDArray& x = node[0];
  const auto mode = node.Get<std::string>("mode", "nearest");
  const auto grid = node.Get<std::string>("coordinate_transformation_mode", "half_pixel");
  if (mode == "cubic") throw OnnxInexpressible("cubic resizing");
  if (node.Get("antialias", 0) != 0) throw OnnxInexpressible("antialiasing");
  const auto axes = node.Get("axes", OnnxAllAxes(x));
  const auto given = node.inputs.back().ToVector<double>();
  OnnxInts dims = OnnxDims(x);
  bool whole_sizes = true;
  for (size_t i = 0; i < axes.size(); ++i) {
    const double size = given[i] * (node.HasInput(3) ? 1 : static_cast<double>(dims[axes[i]]));
    whole_sizes = whole_sizes && size == std::floor(size);
    dims[axes[i]] = static_cast<int64_t>(size);
  }
  // ONNX's ways to find the nearest element agree with PyTorch's when each is simply repeated.
  const bool repeats = dims[2] % x.shape()[2] == 0 && dims[3] % x.shape()[3] == 0;
  const bool same_grid = mode == "nearest" ? repeats && grid == "half_pixel" &&
                                                 !node.attributes.contains("nearest_mode")
                                           : grid == "half_pixel" || grid == "align_corners";
  if (!whole_sizes || !same_grid || node.attributes.contains("keep_aspect_ratio_policy"))
    throw OnnxInexpressible("resizing on a grid that Tally lacks");
  return Resize(x, {dims[2], dims[3]},
                {.mode = mode == "nearest" ? Interpolation::kNearest : Interpolation::kBilinear,
                 .align_corners = grid == "align_corners"});
}

NDArray OnnxLpPool(OnnxNode& node) {
  const double p = node.Get("p", 2);
  const Shape kernel(node.Get("kernel_shape", OnnxInts()));
  node.inputs[0] = Pow(Abs(node[0]), p) * static_cast<double>(kernel.num_elements());
  return Pow(OnnxPool(node, AveragePool, /*count_padding=*/true), 1 / p);
}

NDArray OnnxMaxPool(OnnxNode& node) {
  node.PassOver("storage_order");
  return OnnxPool(node, MaxPool, /*count_padding=*/false);
}

NDArray OnnxAveragePool(OnnxNode& node) {
  return OnnxPool(node, AveragePool, node.Get("count_include_pad", 0) != 0);
}

}  // namespace tally::testing
