#include <algorithm>
#include <utility>

#include "tally/base/op_scope.h"
#include "tally/imperative/invoke.h"
#include "tally/ops/arithmetic.h"
#include "tally/ops/cast.h"
#include "tally/ops/common/broadcast.h"
#include "tally/ops/common/shape_rules.h"
#include "tally/ops/convolution.h"
#include "tally/ops/convolution/convolution_op.h"
#include "tally/ops/join.h"
#include "tally/ops/views.h"

namespace tally {
namespace internal {
namespace {

ConvolutionOptions Untransposed(const TransposedConvolutionOptions& options) {
  return {options.stride, options.padding, options.dilation, options.groups, options.winograd};
}

NDArray WithZerosAfter(const NDArray& x, int axis, int64_t count) {
  if (count == 0) return x;
  const NDArray zero = ScalarLike(x, 0, kTransposedConvolution, {});
  return Concat({x, BroadcastTo(zero, ReplaceAxis(x.shape(), axis, {count}), {})}, axis);
}

// `bias` may be null.
NDArray TransposedConvolution(const NDArray& x, const NDArray& weight, const NDArray* bias,
                              const TransposedConvolutionOptions& options, const Name& name) {
  const OpScope scope(kTransposedConvolution, name);
  Specs specs = {SpecOf(x), SpecOf(weight)};
  if (bias != nullptr) specs.push_back(SpecOf(*bias));
  RequireSameType(specs);
  RequireFloating(specs[0], "the input");
  const Shape shape = TransposedConvolutionShape(x.shape(), weight.shape(), options);
  if (bias != nullptr && bias->shape() != Shape{shape[1]}) {
    Reject("the bias is ", bias->shape(), ", but the result has ", shape[1], " channels");
  }
  // A whole stride of output padding makes room for one more window, which needs an input.
  const Size2d extra = options.output_padding;
  NDArray input = WithZerosAfter(x, shape.rank() - 1, extra.width / options.stride.width);
  if (shape.rank() == 4) input = WithZerosAfter(input, 2, extra.height / options.stride.height);
  NDArray result =
      Apply(ConvolutionInputGradientOp(Untransposed(options), shape), {}, std::move(input), weight);
  if (bias == nullptr) return result;
  // A float32 bias must not promote a bfloat16 result.
  const NDArray offsets = bias->dtype() == result.dtype() ? *bias : Cast(*bias, result.dtype());
  return std::move(result) +
         Reshape(offsets, shape.rank() == 4 ? Shape{shape[1], 1, 1} : Shape{shape[1], 1});
}

}  // namespace

void RequireValid(const TransposedConvolutionOptions& options) {
  RequireValid(Untransposed(options));
  for (const auto along : {&Size2d::height, &Size2d::width}) {
    const int64_t extra = options.output_padding.*along;
    if (extra >= 0 && extra < std::max(options.stride.*along, options.dilation.*along)) continue;
    Reject("output_padding is ", PairText(options.output_padding),
           ", but must be at least 0, and less than stride ", PairText(options.stride),
           " or dilation ", PairText(options.dilation));
  }
}

Shape TransposedConvolutionShape(const Shape& x, const Shape& weight,
                                 const TransposedConvolutionOptions& options) {
  RequireValid(options);
  RequireSlidable(x, weight, Untransposed(options));
  if (x[1] != weight[0]) {
    Reject("the input has ", x[1], " channels, but weight ", weight, " expects ", weight[0],
           "; a transposed weight is [inputs, outputs / groups, ...]");
  }
  if (x[1] % options.groups != 0) {
    Reject("the input has ", x[1], " channels, which do not divide into ", options.groups,
           " groups");
  }
  if (x.rank() == 3 && options.output_padding.height != options.output_padding.width) {
    Reject("the input ", x, " has one axis to slide along, but output_padding ",
           PairText(options.output_padding), " is for two");
  }
  // Shape refuses a product that would overflow.
  const auto times = [](int64_t size, int64_t by) { return Shape{size, by}.num_elements(); };
  const auto length = [&](int axis, int64_t Size2d::* along) {
    const int64_t size = times(x[axis] - 1, options.stride.*along) +
                         times(weight[axis] - 1, options.dilation.*along) + 1 +
                         options.output_padding.*along - 2 * options.padding.*along;
    if (size < 1) {
      Reject("padding ", PairText(options.padding), " cuts away all that the input ", x,
             " and weight ", weight, " give");
    }
    return size;
  };
  const int64_t channels = times(weight[1], options.groups);
  if (x.rank() == 3) return {x[0], channels, length(2, &Size2d::width)};
  return {x[0], channels, length(2, &Size2d::height), length(3, &Size2d::width)};
}

}  // namespace internal

NDArray ConvolveTransposed(const NDArray& x, const NDArray& weight,
                           const TransposedConvolutionOptions& options, const Name& name) {
  return internal::TransposedConvolution(x, weight, nullptr, options, name);
}

NDArray ConvolveTransposed(const NDArray& x, const NDArray& weight, const NDArray& bias,
                           const TransposedConvolutionOptions& options, const Name& name) {
  return internal::TransposedConvolution(x, weight, &bias, options, name);
}

}  // namespace tally
