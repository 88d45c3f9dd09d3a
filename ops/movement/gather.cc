#include "tally/ops/gather.h"

#include <utility>
#include <vector>

#include "tally/base/op_scope.h"
#include "tally/imperative/autograd/backprop.h"
#include "tally/ops/cast.h"
#include "tally/ops/common/shape_rules.h"
#include "tally/ops/common/splits.h"
#include "tally/ops/compare.h"
#include "tally/ops/movement/gather_op.h"
#include "tally/ops/views.h"

namespace tally {
namespace internal {

IndexOrigin IndexOrigin::Of(const CallPart& part, const Shape& indexed) const {
  if (part.split.input_axes[1] == Split::kWhole) return {first_position, shape.value_or(indexed)};
  return {first_position + part.Offset(part.inputs[1].size()), shape};
}

void IndexOrigin::RejectIndex(const Shape& indexed, int axis, int64_t position,
                              int64_t index) const {
  Reject("index ", index, " at position ", first_position + position, " is out of range for axis ",
         axis, " of shape ", shape.value_or(indexed));
}

Attributes IndexOrigin::attributes() const {
  Attributes attributes = JoinedIf(first_position > 0, {}, {"first_position", first_position});
  if (shape) attributes.emplace_back("whole_shape", ListOf(*shape));
  return attributes;
}

Specs GatherOp::Infer(InputSpecs inputs) const {
  const TensorSpec& x = inputs[0];
  const TensorSpec& indices = inputs[1];
  RequireIndexType(indices);
  return {TensorSpec::RowMajor(x.dtype, ReplaceAxis(x.shape, axis, indices.shape))};
}

// Only the picked elements count, since the others are not read.
int64_t GatherOp::Cost(InputSpecs inputs, InputSpecs outputs) const {
  return Operator::Cost(inputs.subspan(1), outputs);
}

Splits GatherOp::SplitsOf(InputSpecs inputs, InputSpecs outputs) const {
  const int position = inputs[0].shape.ResolveAxis(axis);
  Splits splits = SplitsOfRows(inputs, outputs, 1, position);
  if (const auto cut = OutermostAxis(inputs[1].shape, inputs[1].shape.rank())) {
    splits.push_back({{Split::kWhole, *cut}, {position + *cut}});
  }
  return splits;
}

std::shared_ptr<const Operator> GatherOp::ForPart(const CallPart& part) const {
  auto op = std::make_shared<GatherOp>(*this);
  op->origin = origin.Of(part, part.inputs[0].shape);
  return op;
}

void GatherOp::Save(Saver& saver) const { saver.Input(1); }

void GatherOp::Gradient(Backprop& backprop) const {
  backprop.ChainRule(GatherGradientOp(backprop.InputShape(0), axis, padding), backprop.Input(1));
}

Attributes GatherOp::attributes() const {
  const Attributes own =
      JoinedIf(trusts_indices, {{"axis", axis}, {"wraps", wraps}}, {"trusts_indices", true});
  return JoinedIf(padding.has_value(), Joined(own, origin.attributes()),
                  {"padding", padding.value_or(0)});
}

Specs GatherGradientOp::Infer(InputSpecs inputs) const {
  return {TensorSpec::RowMajor(inputs[0].dtype, shape)};
}

Splits GatherGradientOp::SplitsOf(InputSpecs inputs, InputSpecs outputs) const {
  const int position = shape.ResolveAxis(axis);
  Splits splits = SplitsOfRows(inputs, outputs, 1, position);
  if (const auto cut = OutermostAxis(inputs[1].shape, inputs[1].shape.rank())) {
    splits.push_back({.input_axes = {position + *cut, *cut},
                      .output_axes = {Split::kWhole},
                      .order = Split::Order::kAscending,
                      .sum = kSum});
  }
  // A sum so far is cut as the result is.
  for (Split& split : splits) {
    split.input_axes.resize(kSum);
    split.input_axes.resize(inputs.size(), split.output_axes[0]);
  }
  return splits;
}

std::shared_ptr<const Operator> GatherGradientOp::ForPart(const CallPart& part) const {
  auto op = std::make_shared<GatherGradientOp>(ResultShapeOf(part), axis, padding);
  op->origin = origin.Of(part, shape);
  return op;
}

void GatherGradientOp::Save(Saver& saver) const { saver.Input(1); }

void GatherGradientOp::Gradient(Backprop& backprop) const {
  const NDArray& indices = backprop.Input(1);
  if (!padding) return backprop.ChainRule(GatherOp(axis), indices);
  const NDArray slices = Apply(GatherOp(axis), {}, std::move(backprop.OutputGradient()), indices);
  std::vector<int64_t> sizes(indices.shape().dims().begin(), indices.shape().dims().end());
  sizes.resize(slices.shape().rank() - shape.ResolveAxis(axis), 1);
  const NDArray counted = NotEqual(indices, static_cast<double>(*padding));
  backprop.Set(0, Where(Reshape(counted, Shape(sizes)), slices, 0));
}

Attributes GatherGradientOp::attributes() const {
  return JoinedIf(padding.has_value(),
                  Joined({{"shape", ListOf(shape)}, {"axis", axis}}, origin.attributes()),
                  {"padding", padding.value_or(0)});
}

void GatherOp::RejectIndex(const KernelArgs& args, int64_t position, int64_t index) const {
  origin.RejectIndex(args.inputs[0].shape, axis, position, index);
}

void GatherGradientOp::RejectIndex(const KernelArgs& /*args*/, int64_t position,
                                   int64_t index) const {
  origin.RejectIndex(shape, axis, position, index);
}

Specs SetRowsOp::Infer(InputSpecs inputs) const {
  const TensorSpec& rows = inputs[0];
  const Shape expected = GatherOp(0).Infer(Specs{target, inputs[1]}).front().shape;
  RequireSameType(Specs{target, rows});
  if (rows.shape != expected) {
    Reject("the rows are ", rows.shape, ", but indices ", inputs[1].shape, " into ", target.shape,
           " expect ", expected);
  }
  return {target.Compacted()};
}

void SetRowsOp::RejectIndex(const KernelArgs& /*args*/, int64_t position, int64_t index) const {
  IndexOrigin().RejectIndex(target.shape, 0, position, index);
}

AxisWalk WalkOfRow(const TensorSpec& x) {
  AxisWalk walk;
  for (int axis = 1; axis < x.shape.rank(); ++axis) walk.Append(x.shape[axis], x.strides[axis]);
  return walk;
}

Specs OneHotOp::Infer(InputSpecs inputs) const {
  const TensorSpec& labels = inputs[0];
  RequireLabelType(labels);
  if (classes < 1) Reject("there are ", classes, " classes, but there must be at least one");
  std::vector<int64_t> sizes(labels.shape.dims().begin(), labels.shape.dims().end());
  sizes.push_back(classes);
  return {TensorSpec::RowMajor(dtype, Shape(sizes))};
}

Splits OneHotOp::SplitsOf(InputSpecs inputs, InputSpecs outputs) const {
  return SplitsOfRows(inputs, outputs, 1, inputs[0].shape.rank());
}

std::shared_ptr<const Operator> OneHotOp::ForPart(const CallPart& part) const {
  auto op = std::make_shared<OneHotOp>(*this);
  op->origin.first_position += part.Offset(part.inputs[0].size());
  return op;
}

void OneHotOp::RejectIndex(const KernelArgs& /*args*/, int64_t position, int64_t index) const {
  Reject("position ", origin.first_position + position, " has label ", index, ", but there are ",
         classes, " classes, numbered from 0");
}

}  // namespace internal

NDArray Gather(const NDArray& x, int axis, const NDArray& indices, const Name& name) {
  return internal::Apply(internal::GatherOp(axis), name, x, indices);
}

void SetRows(const NDArray& x, const NDArray& indices, const NDArray& rows, const Name& name) {
  using internal::SetRowsOp;
  const internal::OpScope scope(SetRowsOp::kName, name);
  for (const NDArray* array : {&x, &rows}) {
    if (!internal::IsRecorded({array, 1})) continue;
    internal::Reject(array->name(), " is being recorded, but no gradient passes through SetRows; ",
                     "Detach it, or use PauseRecording");
  }
  const SetRowsOp op(internal::SpecOf(x));
  internal::Arrays operands = internal::Pack(rows, indices);
  if (rows.dtype() != x.dtype()) {
    op.Infer(internal::SpecsOf(operands));  // Only float32 and bfloat16 may mix.
    operands[0] = Cast(rows, x.dtype());
  }
  Invoke(op, std::move(operands), name, {.targets = {&x, 1}});
}

NDArray OneHot(const NDArray& labels, int64_t classes, DType dtype, const Name& name) {
  const internal::OneHotOp op(classes, internal::Widened(dtype));
  return Invoke(op, {labels}, name, {.result_type = dtype}).front();
}

}  // namespace tally
