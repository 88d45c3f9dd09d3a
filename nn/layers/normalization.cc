#include "tally/nn/normalization.h"

#include <vector>

#include "tally/base/op_scope.h"
#include "tally/nn/core/block_call.h"
#include "tally/nn/core/block_tree.h"
#include "tally/ops/layer_norm.h"
#include "tally/ops/norm/batch_norm_op.h"

namespace tally::nn {

using internal::BlockCall;
using internal::Reject;

namespace {

Shape UnknownSizes(int axes) {
  if (axes < 1 || axes > Shape::kMaxRank) {
    Reject("LayerNorm: axes is ", axes, ", but must be from 1 to ", Shape::kMaxRank);
  }
  return Shape(std::vector<int64_t>(axes, -1));
}

// An input that the operator would refuse must not fix the parameters' shapes.
void RequireNormalizable(const NDArray& x, int least_rank) {
  internal::RequireParameterType(x);
  if (x.shape().rank() < least_rank) {
    Reject("the input is ", x.shape(), ", but its rank must be at least ", least_rank);
  }
}

}  // namespace

BatchNorm::BatchNorm(BatchNormOptions options)
    : Block("batchnorm"),
      options_(options),
      weight_(AddParameter("weight", {-1})),
      bias_(AddParameter("bias", {-1})),
      running_mean_(AddState("running_mean", {-1})),
      running_variance_(AddState("running_var", {-1})) {
  const internal::OpScope scope(internal::BatchNormOp::kName, {});
  internal::CheckBatchNormOptions(options);
}

void BatchNorm::Materialize(const NDArray& x) const {
  if (internal::IsMaterialized(running_variance_)) return;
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
    : Block("layernorm"),
      options_(options),
      weight_(AddParameter("weight", UnknownSizes(options.axes))),
      bias_(AddParameter("bias", UnknownSizes(options.axes))) {
  if (!(options.epsilon >= 0)) {
    Reject("LayerNorm: epsilon is ", options.epsilon, ", but must be at least 0");
  }
}

NDArray LayerNorm::Forward(const NDArray& x) {
  if (!internal::IsMaterialized(bias_)) {
    Shape row;
    {
      const internal::OpScope scope("layer_norm", {});
      RequireNormalizable(x, options_.axes);
      row = Shape(x.shape().dims().last(options_.axes));
      if (row.num_elements() == 0)
        Reject("the input has shape ", x.shape(), ", and so no features");
    }
    weight_.Materialize(row, Constant(1));
    bias_.Materialize(weight_.value().shape(), Constant(0));
  }
  return ApplyLayerNorm(x, weight_.value(), bias_.value(), options_.epsilon,
                        BlockCall::OutputName());
}

}  // namespace tally::nn
