#include "tally/ops/resize.h"

#include <array>
#include <optional>
#include <string_view>
#include <utility>

#include "tally/base/op_scope.h"
#include "tally/imperative/autograd/backprop.h"
#include "tally/ops/pool.h"
#include "tally/ops/resize/resize_op.h"

namespace tally {
namespace internal {
namespace {

// A sequence's length is both parts.
Size2d ImageSize(const Shape& shape) { return {shape[2], shape[-1]}; }

Shape WithImageSize(const Shape& shape, Size2d size) {
  if (shape.rank() == 3) return {shape[0], shape[1], size.width};
  return {shape[0], shape[1], size.height, size.width};
}

void CheckResizable(const NDArray& x, Size2d size) {
  RequireFloating(SpecOf(x), "the input");
  RequirePoolable(x.shape());
  CheckResultSize(size);
  if (x.shape().rank() == 3 && size.height != size.width) {
    Reject("the input ", x.shape(), " has one axis to resize, but ", PairText(size), " is for two");
  }
}

// The kernel of a plain pool that has the same windows, if there is one. Those are quicker.
std::optional<Size2d> EvenWindow(const Shape& shape, Size2d size) {
  const Size2d image = ImageSize(shape);
  if (image.height % size.height != 0 || image.width % size.width != 0) return std::nullopt;
  return Size2d(image.height / size.height, image.width / size.width);
}

}  // namespace

void CheckResizeOptions(const ResizeOptions& options) {
  if (options.align_corners && options.mode != Interpolation::kBilinear) {
    Reject("align_corners is set, but needs the mode Interpolation::kBilinear");
  }
}

void CheckResultSize(Size2d size) {
  constexpr int64_t kLargest = int64_t{1} << 24;  // A float32 holds each index.
  RequireWithin("the size", size, 1, kLargest);
}

ResizeAxis::ResizeAxis(ResizeMethod method, int64_t input, int64_t output)
    : method(method),
      input(input),
      output(output),
      scale(static_cast<double>(input) / static_cast<double>(output)) {
  if (method == ResizeMethod::kLinear) shift = (scale - 1) / 2;
  if (method == ResizeMethod::kAlignedLinear) {
    scale = output > 1 ? static_cast<double>(input - 1) / static_cast<double>(output - 1) : 0;
  }
}

Resizing::Resizing(ResizeMethod method, const Shape& input, const Shape& output)
    : batch(input[0]),
      channels(input[1]),
      rows(input.rank() == 4 ? ResizeAxis(method, input[2], output[2]) : ResizeAxis(method, 1, 1)),
      columns(method, input[-1], output[-1]) {}

Specs AdaptiveArgMaxOp::Infer(InputSpecs inputs) const {
  return {WithChannelsLast(DType::kInt64, WithImageSize(inputs[0].shape, size))};
}

Resizing ResizeOp::Describe(const KernelArgs& args) const {
  const Shape& from = args.inputs[0].shape;
  const Shape& to = args.outputs[0].shape;
  return transposed ? Resizing(method, to, from) : Resizing(method, from, to);
}

Specs ResizeOp::Infer(InputSpecs inputs) const {
  return {WithChannelsLast(inputs[0].dtype, WithImageSize(inputs[0].shape, size))};
}

void ResizeOp::Save(Saver& saver) const {
  if (method == ResizeMethod::kMaximum) saver.Input(1);
}

void ResizeOp::Gradient(Backprop& backprop) const {
  Arrays operands = Pack(ChannelsLast(std::move(backprop.OutputGradient())));
  if (method == ResizeMethod::kMaximum) operands.push_back(backprop.Input(1));
  backprop.Compute(0, ResizeOp(method, ImageSize(backprop.InputShape(0)), !transposed),
                   std::move(operands));
}

Attributes ResizeOp::attributes() const {
  static constexpr std::array<std::string_view, 5> kMethods = {
      "nearest", "linear", "aligned_linear", "average", "maximum"};
  return {{"method", kMethods.at(static_cast<size_t>(method))},
          {"size", ListOf(size)},
          {"transposed", transposed}};
}

}  // namespace internal

using internal::ResizeMethod;
using internal::ResizeOp;

NDArray Resize(const NDArray& x, Size2d size, const ResizeOptions& options, const Name& name) {
  const internal::OpScope scope(ResizeOp::kName, name);
  internal::CheckResizable(x, size);
  internal::CheckResizeOptions(options);
  const ResizeMethod linear =
      options.align_corners ? ResizeMethod::kAlignedLinear : ResizeMethod::kLinear;
  const ResizeOp op(options.mode == Interpolation::kNearest ? ResizeMethod::kNearest : linear,
                    size);
  return Apply(op, {}, internal::ChannelsLast(x));
}

NDArray AdaptiveAveragePool(const NDArray& x, Size2d size, const Name& name) {
  const internal::OpScope scope("adaptive_average_pool", name);
  internal::CheckResizable(x, size);
  if (size == 1) return GlobalAveragePool(x);
  if (const auto kernel = internal::EvenWindow(x.shape(), size)) return AveragePool(x, *kernel);
  return Apply(ResizeOp(ResizeMethod::kAverage, size), {}, internal::ChannelsLast(x));
}

NDArray AdaptiveMaxPool(const NDArray& x, Size2d size, const Name& name) {
  const internal::OpScope scope("adaptive_max_pool", name);
  internal::CheckResizable(x, size);
  if (const auto kernel = internal::EvenWindow(x.shape(), size)) return MaxPool(x, *kernel);
  const NDArray images = internal::ChannelsLast(x);
  const NDArray maxima = Apply(internal::AdaptiveArgMaxOp(size), {}, images.Detach());
  return Apply(ResizeOp(ResizeMethod::kMaximum, size), {}, images, maxima);
}

}  // namespace tally
