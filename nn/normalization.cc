#include "tally/nn/normalization.h"

#include <vector>

#include "tally/imperative/labelling.h"
#include "tally/nn/block_call.h"
#include "tally/ops/layer_norm.h"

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
  if (x.dtype() != DType::kFloat32) {
    Reject("the input is ", x.dtype(), ", but the weight is float32; Cast it first");
  }
  if (x.shape().rank() < least_rank) {
    Reject("the input is ", x.shape(), ", but its rank must be at least ", least_rank);
  }
}

}  // namespace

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
  if (!bias_.has_value()) {
    const Shape row = internal::Attributed(Name(), "layer_norm", [&] {
      RequireNormalizable(x, options_.axes);
      const Shape last(x.shape().dims().last(options_.axes));
      if (last.num_elements() == 0)
        Reject("the input has shape ", x.shape(), ", and so no features");
      return last;
    });
    weight_.Materialize(row, Constant(1));
    bias_.Materialize(weight_.value().shape(), Constant(0));
  }
  return ApplyLayerNorm(x, weight_.value(), bias_.value(), options_.epsilon,
                        BlockCall::OutputName());
}

}  // namespace tally::nn
