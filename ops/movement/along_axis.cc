#include <utility>

#include "tally/imperative/autograd/backprop.h"
#include "tally/ops/common/broadcast.h"
#include "tally/ops/common/shape_rules.h"
#include "tally/ops/common/splits.h"
#include "tally/ops/compare.h"
#include "tally/ops/creation.h"
#include "tally/ops/gather.h"
#include "tally/ops/movement/along_axis_op.h"
#include "tally/ops/views.h"

namespace tally {
namespace internal {
namespace {

NDArray RepeatedZero(const NDArray& like, const Shape& shape) {
  return BroadcastTo(ScalarLike(like, 0, ScatterOp::kName, {}), shape);
}

// Whether each index is the last of its value in its line. `shape` is that of the indexed array.
NDArray LastOfEqualIndices(const Shape& shape, int axis, const NDArray& indices) {
  NDArray order = Arange(indices.device(), 0, indices.shape()[axis], 1, DType::kInt32);
  while (order.shape().rank() < shape.rank() - axis) order = Unsqueeze(order, -1);
  order = BroadcastTo(order, indices.shape());
  const NDArray winners = PutAlongAxis(RepeatedZero(order, shape), axis, indices, order);
  return Equal(TakeAlongAxis(winners, axis, indices), order);
}

NDArray ScatterValues(const NDArray& x, int axis, const NDArray& indices, NDArray values, bool adds,
                      const Name& name) {
  const OpScope scope(adds ? "add_along_axis" : "put_along_axis", name);
  const ScatterOp op(x.shape().ResolveAxis(axis), adds);
  op.Infer(Specs{SpecOf(x), SpecOf(indices), SpecOf(values)});
  const Shape& shape = indices.shape();
  if (values.shape().rank() == 0) values = BroadcastTo(std::move(values), shape);
  const Shape given = values.shape();
  for (int i = 0; i < shape.rank(); ++i) {
    if (given.rank() != shape.rank() || given[i] < shape[i]) {
      Reject("the values are ", given, ", but must have the axes of the indices ", shape,
             " and be no smaller in any, or have no axes");
    }
    if (given[i] > shape[i]) values = Slice(values, i, 0, shape[i]);
  }
  return Apply(op, name, x, indices, std::move(values));
}

}  // namespace

AxisLines::AxisLines(const TensorSpec& array, const Shape& indices, int axis)
    : stride(array.strides[axis]) {
  for (int other = 0; other < indices.rank(); ++other) {
    if (other != axis) starts.Append(indices[other], array.strides[other]);
  }
}

void AlongAxisOp::CheckIndices(const TensorSpec& x, const TensorSpec& indices) const {
  RequireIndexType(indices);
  bool fits = indices.shape.rank() == x.shape.rank();
  for (int other = 0; fits && other < x.shape.rank(); ++other) {
    fits = other == axis || indices.shape[other] <= x.shape[other];
  }
  if (!fits) {
    Reject("the indices are ", indices.shape, ", but must have the axes of the input ", x.shape,
           " and be no larger in any but axis ", axis);
  }
}

Splits AlongAxisOp::SplitsOf(InputSpecs inputs, InputSpecs outputs) const {
  const std::optional<int> cut = OutermostAxis(inputs[0].shape, axis);
  if (!cut || inputs[0].shape[*cut] != inputs[1].shape[*cut]) return {};
  return SplitsOfRows(inputs, outputs, inputs.size(), axis);
}

IndexOrigin AlongAxisOp::OriginOf(const CallPart& part) const {
  return {origin.first_position + part.Offset(part.inputs[1].size()),
          origin.shape.value_or(part.inputs[0].shape)};
}

void AlongAxisOp::Save(Saver& saver) const { saver.Input(1); }

void AlongAxisOp::RejectIndex(const KernelArgs& args, int64_t position, int64_t index) const {
  origin.RejectIndex(args.inputs[0].shape, axis, position, index);
}

Specs TakeOp::Infer(InputSpecs inputs) const {
  CheckIndices(inputs[0], inputs[1]);
  return {TensorSpec::RowMajor(inputs[0].dtype, inputs[1].shape)};
}

std::shared_ptr<const Operator> TakeOp::ForPart(const CallPart& part) const {
  auto op = std::make_shared<TakeOp>(*this);
  op->origin = OriginOf(part);
  return op;
}

void TakeOp::Gradient(Backprop& backprop) const {
  const NDArray& gradient = backprop.OutputGradient();
  backprop.Compute(
      0, ScatterOp(axis, /*adds=*/true),
      Pack(RepeatedZero(gradient, backprop.InputShape(0)), backprop.Input(1), gradient));
}

Specs ScatterOp::Infer(InputSpecs inputs) const {
  CheckIndices(inputs[0], inputs[1]);
  RequireSameType(Specs{inputs[0], inputs[2]});
  return {TensorSpec::RowMajor(inputs[0].dtype, inputs[0].shape)};
}

std::shared_ptr<const Operator> ScatterOp::ForPart(const CallPart& part) const {
  auto op = std::make_shared<ScatterOp>(*this);
  op->origin = OriginOf(part);
  return op;
}

void ScatterOp::Gradient(Backprop& backprop) const {
  NDArray& gradient = backprop.OutputGradient();
  const NDArray& indices = backprop.Input(1);
  if (backprop.Wants(2)) {
    NDArray taken = TakeAlongAxis(gradient, axis, indices);
    if (!adds) taken = Where(LastOfEqualIndices(gradient.shape(), axis, indices), taken, 0);
    backprop.Set(2, std::move(taken));
  }
  if (!backprop.Wants(0)) return;
  if (adds) return backprop.Set(0, std::move(gradient));
  backprop.ChainRule(*this, indices, RepeatedZero(gradient, indices.shape()));
}

}  // namespace internal

NDArray TakeAlongAxis(const NDArray& x, int axis, const NDArray& indices, const Name& name) {
  const internal::OpScope scope(internal::TakeOp::kName, name);
  return Apply(internal::TakeOp(x.shape().ResolveAxis(axis)), name, x, indices);
}

NDArray PutAlongAxis(const NDArray& x, int axis, const NDArray& indices, const NDArray& values,
                     const Name& name) {
  return internal::ScatterValues(x, axis, indices, values, /*adds=*/false, name);
}

NDArray AddAlongAxis(const NDArray& x, int axis, const NDArray& indices, const NDArray& values,
                     const Name& name) {
  return internal::ScatterValues(x, axis, indices, values, /*adds=*/true, name);
}

}  // namespace tally
