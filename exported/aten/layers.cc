// ATen's convolutions, pools, norms, dropout and embeddings.

#include <cmath>
#include <utility>

#include "tally/base/context.h"
#include "tally/base/message.h"
#include "tally/exported/aten/call.h"
#include "tally/imperative/invoke.h"
#include "tally/ops/arithmetic.h"
#include "tally/ops/arrange.h"
#include "tally/ops/batch_norm.h"
#include "tally/ops/bounds.h"
#include "tally/ops/cast.h"
#include "tally/ops/compare.h"
#include "tally/ops/convolution.h"
#include "tally/ops/creation.h"
#include "tally/ops/gather.h"
#include "tally/ops/group_norm.h"
#include "tally/ops/layer_norm.h"
#include "tally/ops/math.h"
#include "tally/ops/matmul.h"
#include "tally/ops/movement/gather_op.h"
#include "tally/ops/pool.h"
#include "tally/ops/random.h"
#include "tally/ops/resize.h"
#include "tally/ops/views.h"

namespace tally::internal::exported {
namespace {

Size2d PairOf(AtenCall& call, std::string_view name, int64_t fallback) {
  const Sizes sizes = call.Ints(name);
  if (sizes.size() > 2) Reject(name, " is for ", sizes.size(), " axes, but Tally has at most two");
  return sizes.empty() ? fallback : Size2d(sizes.front(), sizes.back());
}

// For padding="same". An even kernel takes one more zero at the far end.
NDArray PadToSameSize(const NDArray& x, const Shape& weight, ConvolutionOptions& options) {
  const int64_t rows = Shape{weight[2] - 1, options.dilation.height}.num_elements();
  const int64_t columns = Shape{weight[-1] - 1, options.dilation.width}.num_elements();
  options.padding = {rows / 2, columns / 2};
  if (rows % 2 == 0 && columns % 2 == 0) return x;
  return Pad(x, weight.rank() == 3 ? Sizes{0, columns % 2} : Sizes{0, columns % 2, 0, rows % 2});
}

NDArray Convolved(AtenCall& call, bool transposed) {
  NDArray x = call.Self();
  const NDArray weight = call.Tensor("weight");
  ConvolutionOptions options{.stride = PairOf(call, "stride", 1),
                             .dilation = PairOf(call, "dilation", 1),
                             .groups = call.Int("groups", 1)};
  if (!call.IsText("padding")) {
    options.padding = PairOf(call, "padding", 0);
  } else if (call.Text("padding", "") == "same") {
    x = PadToSameSize(x, weight.shape(), options);
  }
  const TransposedConvolutionOptions reverse{options.stride, options.padding,
                                             PairOf(call, "output_padding", 0), options.dilation,
                                             options.groups};
  if (!call.Has("bias"))
    return transposed ? ConvolveTransposed(x, weight, reverse) : Convolve(x, weight, options);
  const NDArray bias = call.Tensor("bias");
  return transposed ? ConvolveTransposed(x, weight, bias, reverse)
                    : Convolve(x, weight, bias, options);
}

template <NDArray (*kPool)(const NDArray&, Size2d, const PoolOptions&, const Name&)>
NDArray Pooled(AtenCall& call, const NDArray& x) {
  return kPool(x, PairOf(call, "kernel_size", 0),
               {PairOf(call, "stride", 0), PairOf(call, "padding", 0), PairOf(call, "dilation", 1),
                call.Flag("ceil_mode"), call.Flag("count_include_pad", true)},
               {});
}

NDArray AdaptivelyAveraged(AtenCall& call, const NDArray& x) {
  const Size2d size = PairOf(call, "output_size", 0);
  return size == 1 ? GlobalAveragePool(x) : AdaptiveAveragePool(x, size);
}

NDArray AdaptiveMaxima(AtenCall& call, const NDArray& x) {
  return AdaptiveMaxPool(x, PairOf(call, "output_size", 0));
}

// The batch axis is optional in PyTorch, where Tally would take an image without it for sequences.
template <int kSpatialAxes, NDArray (*kPool)(AtenCall&, const NDArray&)>
NDArray Batched(AtenCall& call) {
  const NDArray x = call.Self();
  if (x.shape().rank() != kSpatialAxes + 1) return kPool(call, x);
  return Squeeze(kPool(call, Unsqueeze(x, 0)), 0);
}

// PyTorch takes a given factor for the spacing of its samples, where Tally has only the two sizes.
Size2d ResizedSize(AtenCall& call) {
  const std::vector<double> factors = call.Reals("scale_factors");
  if (factors.empty()) return PairOf(call, "output_size", 0);
  const auto times = [&](int axis, double factor) {
    const double size = static_cast<double>(call.Self().shape()[axis]) * factor;
    if (size != std::floor(size) || size < 1 || size > 0x1p53) {
      Reject("the scale factor ", factor, " gives no whole size; pass recompute_scale_factor=True");
    }
    return static_cast<int64_t>(size);
  };
  return {times(2, factors.front()), times(-1, factors.back())};
}

// The [to, from] matrix of Keys' cubic interpolation, with PyTorch's coefficient.
NDArray CubicWeights(const Device& device, int64_t from, int64_t to, bool align_corners) {
  constexpr double kA = -0.75;
  const auto last = static_cast<double>(from - 1);
  const NDArray centres = align_corners
                              ? Linspace(device, 0, last, to)
                              : (Arange(device, 0, to, 1, DType::kFloat32) + 0.5) *
                                        (static_cast<double>(from) / static_cast<double>(to)) -
                                    0.5;
  NDArray weights = Zeros(device, {to, from});
  for (const int offset : {-1, 0, 1, 2}) {
    const NDArray tap = Floor(centres) + offset;
    const NDArray d = Abs(centres - tap);
    const NDArray weight = offset == 0 || offset == 1 ? ((kA + 2) * d - (kA + 3)) * d * d + 1
                                                      : (((d - 5) * d + 8) * d - 4) * kA;
    weights = weights + OneHot(As(Clip(tap, 0, last), DType::kInt64), from) * Unsqueeze(weight, 1);
  }
  return weights;
}

NDArray Bicubic(AtenCall& call) {
  const NDArray x = call.Self();
  const Size2d size = ResizedSize(call);
  const bool corners = call.Flag("align_corners");
  return MatMul(CubicWeights(call.device(), x.shape()[2], size.height, corners),
                Linear(x, CubicWeights(call.device(), x.shape()[3], size.width, corners)));
}

// Without running statistics, it uses the batch's in either mode.
std::vector<NDArray> BatchNormalized(AtenCall& call, bool training) {
  const NDArray x = call.Self();
  const Shape channels{x.shape()[1]};
  const Override mode(context.training,
                      training && (context.training || !call.Has("running_mean")));
  const NDArray mean = call.TensorOr("running_mean", channels, 0);
  const NDArray variance = call.TensorOr("running_var", channels, 1);
  const NDArray y =
      ApplyBatchNorm(x, call.TensorOr("weight", channels, 1), call.TensorOr("bias", channels, 0),
                     mean, variance, {call.Real("eps"), call.Real("momentum")});
  // A functional graph takes the new statistics as further results.
  return {y, {}, {}, mean, variance};
}

NDArray GroupNormalized(AtenCall& call, int64_t groups) {
  const Shape channels{call.Self().shape()[1]};
  return ApplyGroupNorm(call.Self(), groups, call.TensorOr("weight", channels, 1),
                        call.TensorOr("bias", channels, 0), call.Real("eps", 1e-5));
}

void AddNorms(AtenTable& table) {
  using enum AtenOp::Kind;
  table.Add(
      "batch_norm native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_functional",
      [](AtenCall& c) { return BatchNormalized(c, c.Flag("training")); }, kRandom);
  table.Add("_native_batch_norm_legit_no_training",
            [](AtenCall& c) { return BatchNormalized(c, false); });
  table.Add("layer_norm native_layer_norm", [](AtenCall& c) {
    const Shape row(c.Ints("normalized_shape"));
    return ApplyLayerNorm(c.Self(), c.TensorOr("weight", row, 1), c.TensorOr("bias", row, 0),
                          c.Real("eps", 1e-5));
  });
  table.Add("rms_norm", [](AtenCall& c) {
    const NDArray weight = c.TensorOr("weight", Shape(c.Ints("normalized_shape")), 1);
    return ApplyRmsNorm(c.Self(), weight,
                        c.Has("eps") ? std::optional(c.Real("eps")) : std::nullopt);
  });
  table.Add("group_norm", [](AtenCall& c) { return GroupNormalized(c, c.Int("num_groups")); });
  table.Add("native_group_norm", [](AtenCall& c) {
    for (const std::string_view size : {"N", "C", "HxW"}) c.Ignore(size);
    return GroupNormalized(c, c.Int("group"));
  });
  table.Add("instance_norm", [](AtenCall& c) {
    c.Ignore("use_input_stats");  // It is false only beside running statistics, which are refused.
    c.Ignore("momentum");
    return GroupNormalized(c, c.Self().shape()[1]);
  });
}

NDArray Dropped(AtenCall& call, const NDArray& x) {
  const double rate = call.Real("p");
  return call.Flag("train", true) ? ApplyDropout(x, rate) : x;
}

NDArray DroppedChannels(AtenCall& call) {
  const NDArray x = call.Self();
  Sizes sizes(x.shape().rank(), 1);
  for (const int axis : {0, 1}) sizes[x.shape().ResolveAxis(axis)] = x.shape()[axis];
  return x * Dropped(call, Ones(call.device(), Shape(sizes)));
}

NDArray Embedded(AtenCall& call) {
  if (call.Flag("scale_grad_by_freq")) Reject("scale_grad_by_freq must be false");
  GatherOp op(0, /*wraps=*/false);
  if (const int64_t padding = call.Int("padding_idx", -1); padding >= 0) op.padding = padding;
  NDArray rows = Apply(op, {}, call.Self(), call.Tensor("indices"));
  // As nn::Embedding's, they are float32 even under Autocast.
  return rows.dtype() == call.dtype() ? std::move(rows) : Cast(rows, call.dtype());
}

}  // namespace

void AddLayers(AtenTable& table) {
  using enum AtenOp::Kind;
  table.Add("conv1d conv2d convolution",
            [](AtenCall& c) { return Convolved(c, c.Flag("transposed")); });
  table.Add("conv_transpose1d conv_transpose2d", [](AtenCall& c) { return Convolved(c, true); });
  table.Add("max_pool1d", Batched<1, Pooled<MaxPool>>);
  table.Add("max_pool2d max_pool2d_with_indices", Batched<2, Pooled<MaxPool>>);
  table.Add("avg_pool1d", Batched<1, Pooled<AveragePool>>);
  table.Add("avg_pool2d", Batched<2, Pooled<AveragePool>>);
  table.Add("adaptive_avg_pool1d", Batched<1, AdaptivelyAveraged>);
  table.Add("adaptive_avg_pool2d _adaptive_avg_pool2d", Batched<2, AdaptivelyAveraged>);
  table.Add("adaptive_max_pool1d", Batched<1, AdaptiveMaxima>);
  table.Add("adaptive_max_pool2d", Batched<2, AdaptiveMaxima>);
  table.Add("upsample_nearest1d upsample_nearest2d",
            [](AtenCall& c) { return Resize(c.Self(), ResizedSize(c)); });
  table.Add("upsample_linear1d upsample_bilinear2d", [](AtenCall& c) {
    return Resize(c.Self(), ResizedSize(c), {Interpolation::kBilinear, c.Flag("align_corners")});
  });
  table.Add("upsample_bicubic2d", Bicubic);
  table.Add("dropout native_dropout", [](AtenCall& c) { return Dropped(c, c.Self()); }, kRandom);
  table.Add("feature_dropout", DroppedChannels, kRandom);
  table.Add("embedding", Embedded);
  AddNorms(table);
}

}  // namespace tally::internal::exported
