#include "tally/nn/pooling.h"

#include "tally/base/op_scope.h"
#include "tally/nn/core/block_call.h"
#include "tally/ops/pool/pool_window.h"
#include "tally/ops/views.h"

namespace tally::internal {

PoolLayer::PoolLayer(const char* kind, Function function, int rank, Size2d kernel,
                     const PoolOptions& options)
    : Block(kind),
      kind_(kind),
      function_(function),
      rank_(rank),
      kernel_(kernel),
      options_(options) {
  const OpScope scope(kind, {});
  PoolWindow{kernel, options}.Check();
}

NDArray PoolLayer::Forward(const NDArray& x) {
  if (!x.defined() || x.shape().rank() != rank_) {
    const OpScope scope(kind_, {});  // Also for shape(), which throws if there is no array.
    Reject("the input is ", x.shape(), ", but must be [batch, channels, ",
           rank_ == 3 ? "length]" : "height, width]");
  }
  return function_(x, kernel_, options_, BlockCall::OutputName());
}

}  // namespace tally::internal

namespace tally::nn {

using internal::BlockCall;
using internal::OpScope;
using internal::Reject;

NDArray GlobalMaxPool::Forward(const NDArray& x) {
  return GlobalMaximumPool(x, BlockCall::OutputName());
}

NDArray GlobalAvgPool::Forward(const NDArray& x) {
  return GlobalAveragePool(x, BlockCall::OutputName());
}

Upsample::Upsample(Size2d factor) : Block("upsample"), factor_(factor) {
  const OpScope scope("upsample", {});
  internal::CheckUpsampleFactor(factor);
}

NDArray Upsample::Forward(const NDArray& x) {
  return UpsampleNearest(x, factor_, BlockCall::OutputName());
}

NDArray Flatten::Forward(const NDArray& x) {
  const Shape& shape = x.shape();
  if (shape.rank() == 0) {
    const OpScope scope("flatten", {});
    Reject("the input is a scalar, but must be [batch, ...]");
  }
  return Reshape(x, {shape[0], Shape(shape.dims().subspan(1)).num_elements()},
                 BlockCall::OutputName());
}

}  // namespace tally::nn
