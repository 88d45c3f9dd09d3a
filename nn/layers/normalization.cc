#include "tally/nn/normalization.h"

#include <string_view>
#include <utility>
#include <vector>

#include "tally/base/op_scope.h"
#include "tally/ndarray/array_state.h"
#include "tally/nn/core/block_call.h"
#include "tally/nn/core/block_tree.h"
#include "tally/ops/group_norm.h"
#include "tally/ops/layer_norm.h"
#include "tally/ops/norm/batch_norm_op.h"
#include "tally/ops/norm/group_norm_op.h"
#include "tally/ops/norm/layer_norm_op.h"

namespace tally::internal {

nn::Parameter NormLayer::AddConstant(std::string name, std::optional<int64_t> in_features,
                                     double value, int axes) {
  if (!in_features) return AddParameter(std::move(name), Shape(std::vector<int64_t>(axes, -1)));
  return AddParameter(std::move(name), {AtLeastOne(*in_features, "in_features")},
                      nn::Constant(value));
}

nn::Parameter NormLayer::AddConstantState(std::string name, std::optional<int64_t> in_features,
                                          double value) {
  return in_features ? AddState(std::move(name), {*in_features}, nn::Constant(value))
                     : AddState(std::move(name), {-1});
}

}  // namespace tally::internal

namespace tally::nn {

using internal::BlockCall;
using internal::Reject;

namespace {

void CheckNormEpsilon(std::string_view layer, double epsilon) {
  if (!(epsilon >= 0)) Reject(layer, ": epsilon is ", epsilon, ", but must be at least 0");
}

int CheckedNormAxes(std::string_view layer, int axes, std::optional<int64_t> in_features) {
  if (axes < 1 || axes > Shape::kMaxRank) {
    Reject(layer, ": axes is ", axes, ", but must be from 1 to ", Shape::kMaxRank);
  }
  if (in_features && axes != 1) {
    Reject(layer, ": in_features is the size of one axis, but axes is ", axes,
           "; leave it to the first call");
  }
  return axes;
}

// An input that the operator would refuse must not fix the parameters' shapes.
void RequireNormalizable(const NDArray& x, int least_rank) {
  internal::RequireParameterType(x);
  if (x.shape().rank() < least_rank) {
    Reject("the input is ", x.shape(), ", but its rank must be at least ", least_rank);
  }
}

Shape LastSizes(std::string_view op, const NDArray& x, int axes) {
  const internal::OpScope scope(op, {});
  RequireNormalizable(x, axes);
  Shape row(x.shape().dims().last(axes));
  if (row.num_elements() == 0) Reject("the input has shape ", x.shape(), ", and so no features");
  return row;
}

}  // namespace

BatchNorm::BatchNorm(BatchNormOptions options)
    : NormLayer("batchnorm"),
      options_(options),
      weight_(AddConstant("weight", options.in_features, 1)),
      bias_(AddConstant("bias", options.in_features, 0)),
      running_mean_(AddConstantState("running_mean", options.in_features, 0)),
      running_variance_(AddConstantState("running_var", options.in_features, 1)) {
  const internal::OpScope scope(internal::BatchNormOp::kName, {});
  internal::CheckBatchNormOptions(options);
}

void BatchNorm::Materialize(const NDArray& x) const {
  if (internal::IsMaterialized(weight_) && internal::IsMaterialized(bias_) &&
      internal::IsMaterialized(running_mean_) && internal::IsMaterialized(running_variance_)) {
    return;
  }
  {
    const internal::OpScope scope(internal::BatchNormOp::kName, {});
    RequireNormalizable(x, 2);
    if (x.shape()[1] == 0) Reject("the input has shape ", x.shape(), ", and so no channels");
    if (internal::context.training) internal::RequireSeveralPerChannel(x.shape());
  }
  weight_.Materialize({x.shape()[1]}, Constant(1));
  const Shape channels = weight_.value().shape();
  bias_.Materialize(channels, Constant(0));
  running_mean_.Materialize(channels, Constant(0));
  running_variance_.Materialize(channels, Constant(1));
}

NDArray BatchNorm::Forward(const NDArray& x) {
  const internal::Override training(internal::context.training,
                                    internal::context.training && !frozen());
  Materialize(x);
  return ApplyBatchNorm(x, weight_.value(), bias_.value(), running_mean_.value(),
                        running_variance_.value(), options_, BlockCall::OutputName());
}

LayerNorm::LayerNorm(LayerNormOptions options)
    : NormLayer("layernorm"),
      options_(options),
      weight_(AddConstant("weight", options.in_features, 1,
                          CheckedNormAxes("LayerNorm", options.axes, options.in_features))),
      bias_(AddConstant("bias", options.in_features, 0, options.axes)) {
  CheckNormEpsilon("LayerNorm", options.epsilon);
}

NDArray LayerNorm::Forward(const NDArray& x) {
  if (!internal::IsMaterialized(weight_) || !internal::IsMaterialized(bias_)) {
    weight_.Materialize(LastSizes(internal::LayerNormOp::kName, x, options_.axes), Constant(1));
    bias_.Materialize(weight_.value().shape(), Constant(0));
  }
  return ApplyLayerNorm(x, weight_.value(), bias_.value(), options_.epsilon,
                        BlockCall::OutputName());
}

RmsNorm::RmsNorm(RmsNormOptions options)
    : NormLayer("rmsnorm"),
      options_(options),
      weight_(AddConstant("weight", options.in_features, 1,
                          CheckedNormAxes("RmsNorm", options.axes, options.in_features))) {
  CheckNormEpsilon("RmsNorm", options.epsilon.value_or(0));
}

NDArray RmsNorm::Forward(const NDArray& x) {
  if (!internal::IsMaterialized(weight_)) {
    weight_.Materialize(LastSizes(internal::RmsNormOp::kName, x, options_.axes), Constant(1));
  }
  return ApplyRmsNorm(x, weight_.value(), options_.epsilon, BlockCall::OutputName());
}

GroupNorm::GroupNorm(int64_t groups, GroupNormOptions options)
    : NormLayer("groupnorm"),
      groups_(internal::AtLeastOne(groups, "GroupNorm: groups")),
      options_(options),
      weight_(AddConstant("weight", options.in_features, 1)),
      bias_(AddConstant("bias", options.in_features, 0)) {
  CheckNormEpsilon("GroupNorm", options.epsilon);
  if (options.in_features && *options.in_features % groups != 0) {
    Reject("GroupNorm: ", *options.in_features, " channels do not divide into ", groups, " groups");
  }
}

NDArray GroupNorm::Forward(const NDArray& x) {
  if (!internal::IsMaterialized(weight_) || !internal::IsMaterialized(bias_)) {
    {
      const internal::OpScope scope(internal::GroupNormOp::kName, {});
      RequireNormalizable(x, 2);
      const auto channels = internal::TensorSpec::RowMajor(x.dtype(), {x.shape()[1]});
      internal::GroupNormOp(groups_, options_.epsilon)
          .Infer(internal::Specs{internal::SpecOf(x), channels, channels});
    }
    weight_.Materialize({x.shape()[1]}, Constant(1));
    bias_.Materialize(weight_.value().shape(), Constant(0));
  }
  return ApplyGroupNorm(x, groups_, weight_.value(), bias_.value(), options_.epsilon,
                        BlockCall::OutputName());
}

}  // namespace tally::nn
