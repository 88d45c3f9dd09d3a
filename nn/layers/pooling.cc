#include "tally/nn/pooling.h"

#include "tally/base/op_scope.h"
#include "tally/ndarray/array_state.h"
#include "tally/nn/core/block_call.h"
#include "tally/ops/pool/pool_op.h"
#include "tally/ops/resize/resize_op.h"
#include "tally/ops/views.h"

namespace tally::internal {
namespace {

void RequirePoolRank(const NDArray& x, const char* kind, int rank) {
  if (x.defined() && x.shape().rank() == rank) return;
  const OpScope scope(kind, {});  // Also for shape(), which throws if there is no array.
  Reject("the input is ", x.shape(), ", but must be [batch, channels, ",
         rank == 3 ? "length]" : "height, width]");
}

}  // namespace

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
  RequirePoolRank(x, kind_, rank_);
  return function_(x, kernel_, options_, BlockCall::OutputName());
}

AdaptivePoolLayer::AdaptivePoolLayer(const char* kind, Function function, int rank, Size2d size)
    : Block(kind), kind_(kind), function_(function), rank_(rank), size_(size) {
  const OpScope scope(kind, {});
  CheckResultSize(size);
}

NDArray AdaptivePoolLayer::Forward(const NDArray& x) {
  RequirePoolRank(x, kind_, rank_);
  return function_(x, size_, BlockCall::OutputName());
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

Upsample::Upsample(Size2d factor, const ResizeOptions& options)
    : Block("upsample"), factor_(factor), options_(options) {
  const OpScope scope("upsample", {});
  internal::CheckUpsampleFactor(factor);
  internal::CheckResizeOptions(options);
}

NDArray Upsample::Forward(const NDArray& x) {
  const Name site = BlockCall::OutputName();
  if (options_.mode == Interpolation::kNearest) return UpsampleNearest(x, factor_, site);
  const OpScope scope(internal::UpsampleOp::kName, site);
  const Shape shape = internal::UpsampleOp(factor_).Infer({&internal::SpecOf(x), 1})[0].shape;
  return Resize(x, {shape[2], shape[-1]}, options_);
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
