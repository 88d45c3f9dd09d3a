#include "tally/ops/pool.h"

#include <cstdint>
#include <utility>
#include <vector>

#include "tally/base/op_scope.h"
#include "tally/imperative/autograd/backprop.h"
#include "tally/ops/arithmetic.h"
#include "tally/ops/cast.h"
#include "tally/ops/common/broadcast.h"
#include "tally/ops/creation.h"
#include "tally/ops/gather.h"
#include "tally/ops/pool/pool_op.h"
#include "tally/ops/reduce.h"
#include "tally/ops/views.h"

namespace tally {
namespace internal {
namespace {

NDArray ApplyPool(const Operator& op, const NDArray& x, const Name& name) {
  const OpScope scope(op.name(), name);
  op.Infer({&SpecOf(x), 1});  // A call that is refused makes no copy.
  return Apply(op, {}, ChannelsLast(x));
}

Size2d WholeImage(const NDArray& x) {
  RequireFloating(SpecOf(x), "the input");
  RequirePoolable(x.shape());
  return {x.shape()[2], x.shape()[-1]};
}

// Where each maximum was in the row-major order of the input.
NDArray PositionsOfMaxima(const Pooling& pooling, const NDArray& taps) {
  const auto table = [&](const Shape& shape, int64_t columns, const auto& entry) {
    std::vector<int64_t> entries(shape.num_elements());
    for (int64_t i = 0; i < std::ssize(entries); ++i) entries[i] = entry(i / columns, i % columns);
    return FromVector(taps.device(), entries, shape);
  };
  const PoolAxis& rows = pooling.rows;
  const PoolAxis& columns = pooling.columns;
  const Shape plane(taps.shape().dims().subspan(2));
  const NDArray planes = table(
      plane.rank() == 2 ? Shape{pooling.batch, pooling.channels, 1, 1}
                        : Shape{pooling.batch, pooling.channels, 1},
      1, [&](int64_t index, int64_t /*column*/) { return index * rows.input * columns.input; });
  const NDArray corners = table(plane, columns.output, [&](int64_t y, int64_t x) {
    return rows.Position(y, 0) * columns.input + columns.Position(x, 0);
  });
  const NDArray steps =
      table({rows.kernel * columns.kernel}, columns.kernel, [&](int64_t y, int64_t x) {
        return y * rows.dilation * columns.input + x * columns.dilation;
      });
  return planes + corners + Gather(steps, 0, Cast(taps, DType::kInt32));
}

}  // namespace

NDArray ChannelsLast(NDArray x) {
  const TensorSpec layout = WithChannelsLast(x.dtype(), x.shape());
  return InLayout(std::move(x), layout);
}

Specs MaxPoolOp::Infer(InputSpecs inputs) const {
  const TensorSpec& x = inputs[0];
  RequireFloating(x, "the input");
  const Shape shape = window.ResultShape(x.shape);
  const int64_t taps = window.kernel.width * (shape.rank() == 4 ? window.kernel.height : 1);
  // The tap of a maximum is noted as an int32, and this keeps it well within that range.
  constexpr int64_t kMaxTaps = int64_t{1} << 24;
  if (taps > kMaxTaps) Reject("a window has ", taps, " elements, but the limit is ", kMaxTaps);
  Specs outputs = {WithChannelsLast(x.dtype, shape)};
  if (notes_taps)
    outputs.push_back(
        WithChannelsLast(taps - 1 <= UINT8_MAX ? DType::kUInt8 : DType::kInt32, shape));
  return outputs;
}

void MaxPoolOp::Save(Saver& saver) const { saver.Output(1); }

void MaxPoolOp::Gradient(Backprop& backprop) const {
  backprop.Compute(0, MaxPoolGradientOp(window, backprop.InputShape(0)),
                   Pack(ChannelsLast(std::move(backprop.OutputGradient())), backprop.Output(1)));
}

std::shared_ptr<const Operator> MaxPoolGradientOp::ForPart(const CallPart& part) const {
  return std::make_shared<MaxPoolGradientOp>(window, ResultShapeOf(part));
}

void MaxPoolGradientOp::Save(Saver& saver) const { saver.Input(1); }

void MaxPoolGradientOp::Gradient(Backprop& backprop) const {
  const NDArray positions = PositionsOfMaxima(window.Over(input_shape), backprop.Input(1));
  const NDArray flat = Reshape(backprop.OutputGradient(), {input_shape.num_elements()});
  backprop.Set(0, Gather(flat, 0, positions));
}

Specs AveragePoolOp::Infer(InputSpecs inputs) const {
  RequireFloating(inputs[0], "the input");
  return {WithChannelsLast(inputs[0].dtype, window.ResultShape(inputs[0].shape))};
}

void AveragePoolOp::Gradient(Backprop& backprop) const {
  backprop.Compute(0, AveragePoolGradientOp(*this, backprop.InputShape(0)),
                   Pack(ChannelsLast(std::move(backprop.OutputGradient()))));
}

std::shared_ptr<const Operator> AveragePoolGradientOp::ForPart(const CallPart& part) const {
  return std::make_shared<AveragePoolGradientOp>(pool, ResultShapeOf(part));
}

void AveragePoolGradientOp::Gradient(Backprop& backprop) const {
  backprop.Compute(0, pool, Pack(ChannelsLast(std::move(backprop.OutputGradient()))));
}

Specs UpsampleOp::Infer(InputSpecs inputs) const {
  const Shape& x = inputs[0].shape;
  const Size2d factor = sum.window.kernel;
  RequireFloating(inputs[0], "the input");
  RequirePoolable(x);
  CheckUpsampleFactor(factor);
  // Shape refuses a product that would overflow.
  const auto times = [](int64_t size, int64_t by) { return Shape{size, by}.num_elements(); };
  if (x.rank() == 4) {
    return {WithChannelsLast(inputs[0].dtype,
                             {x[0], x[1], times(x[2], factor.height), times(x[3], factor.width)})};
  }
  if (factor.height != factor.width) {
    Reject("the input ", x, " has one axis to stretch, but ", PairText(factor), " is for two");
  }
  return {WithChannelsLast(inputs[0].dtype, {x[0], x[1], times(x[2], factor.width)})};
}

void UpsampleOp::Gradient(Backprop& backprop) const {
  backprop.Compute(0, sum, Pack(ChannelsLast(std::move(backprop.OutputGradient()))));
}

}  // namespace internal

NDArray MaxPool(const NDArray& x, Size2d kernel, const PoolOptions& options, const Name& name) {
  const internal::OpScope scope(internal::MaxPoolOp::kName, name);
  const bool recorded = internal::IsRecorded({&x, 1});
  return internal::ApplyPool(internal::MaxPoolOp({kernel, options}, recorded), x, name);
}

NDArray AveragePool(const NDArray& x, Size2d kernel, const PoolOptions& options, const Name& name) {
  using enum internal::PoolDivisor;
  const internal::AveragePoolOp op(
      {kernel, options, options.count_padding ? kPaddedTaps : kInputTaps});
  return internal::ApplyPool(op, x, name);
}

NDArray GlobalMaximumPool(const NDArray& x, const Name& name) {
  const internal::OpScope scope("global_maximum_pool", name);
  return MaxPool(x, internal::WholeImage(x));
}

// As a mean, whose gradient is a view that takes no memory.
NDArray GlobalAveragePool(const NDArray& x, const Name& name) {
  const internal::OpScope scope("global_average_pool", name);
  internal::WholeImage(x);
  const Shape& shape = x.shape();
  if (shape.rank() == 3) return Reshape(Mean(x, 2), {shape[0], shape[1], 1});
  return Reshape(Mean(x, {2, 3}), {shape[0], shape[1], 1, 1});
}

NDArray UpsampleNearest(const NDArray& x, Size2d factor, const Name& name) {
  return internal::ApplyPool(internal::UpsampleOp(factor), x, name);
}

}  // namespace tally
