#include "tally/ops/matmul.h"

#include <algorithm>
#include <utility>

#include "tally/backend/kernel.h"
#include "tally/base/op_scope.h"
#include "tally/base/tensor_spec.h"
#include "tally/imperative/autograd/backprop.h"
#include "tally/ops/common/axis_walk.h"
#include "tally/ops/common/broadcast.h"
#include "tally/ops/common/shape_rules.h"
#include "tally/ops/common/splits.h"
#include "tally/ops/matmul/matmul_op.h"
#include "tally/ops/reduce/plans.h"
#include "tally/ops/reduce/reduce_op.h"
#include "tally/ops/views.h"

namespace tally {
namespace internal {
namespace {

// Without `in_order`, a single row has a kernel of its own, whose sums have other bits.
constexpr int64_t kLeastProductRows = 2;

void RequireFactors(InputSpecs inputs) {
  RequireSameType(inputs);
  RequireFloating(inputs[0], "the input");
  const Shape& a = inputs[0].shape;
  const Shape& b = inputs[1].shape;
  if (a.rank() == 0 || b.rank() == 0) {
    Reject("shapes ", a, " and ", b, " include a scalar; multiply by it with *");
  }
  const int64_t rows = b[b.rank() == 1 ? 0 : -2];
  if (a[-1] != rows) Reject(a, " has ", a[-1], " columns, but ", b, " has ", rows, " rows");
}

void RequireDenseOperands(InputSpecs inputs) {
  RequireSameType(inputs);
  RequireFloating(inputs[0], "the input");
  const Shape& x = inputs[0].shape;
  const Shape& weight = inputs[1].shape;
  if (weight.rank() != 2) Reject("weight ", weight, " must have two axes, [out, in]");
  if (x.rank() == 0) Reject("the input is a scalar, but must have an axis of features");
  if (x[-1] != weight[1]) {
    Reject("the input has ", x[-1], " features, but weight ", weight, " expects ", weight[1]);
  }
  if (inputs.size() > DenseOp::kBias) RequireBiasOf(weight, inputs[DenseOp::kBias].shape);
}

Shape BatchOf(const Shape& shape) {
  return Shape(shape.dims().first(std::max(shape.rank() - 2, 0)));
}

// One multiply-add for each term, and the time to read the operands.
int64_t ProductCost(const Operator& op, InputSpecs inputs, InputSpecs outputs) {
  return outputs[0].size() * inputs[0].shape[-1] + op.Operator::Cost(inputs, outputs);
}

size_t ProductWorkspaceBytes(InputSpecs inputs, const Target& target) {
  if (inputs[0].size() == 0 || inputs[1].size() == 0) return 0;
  const DType dtype = inputs[0].dtype;
  return BlasLayout::CopyBytes(inputs[0], dtype) + BlasLayout::CopyBytes(inputs[1], dtype) +
         target.blas_workspace_bytes;
}

// The gradient of either factor needs only the other.
void SaveFactors(Saver& saver) {
  if (saver.Wants(0)) saver.Input(1);
  if (saver.Wants(1)) saver.Input(0);
}

// Applies `op` to the rows of the first operand as one matrix, whichever axes they lie along.
NDArray ApplyToRows(const Operator& op, Arrays operands) {
  const Shape shape = operands[0].shape();
  const AxisSplit split(shape, -1);
  operands[0] = Reshape(operands[0], {split.outer, split.length});
  const NDArray rows = Invoke(op, std::move(operands), {}).front();
  return Reshape(rows, ReplaceAxis(shape, -1, {rows.shape()[1]}));
}

NDArray BroadcastProduct(const NDArray& a, const NDArray& b) {
  if (b.shape().rank() == 1) {
    const NDArray column = BroadcastProduct(a, Reshape(b, {b.shape()[0], 1}));
    return Reshape(column, ReplaceAxis(column.shape(), -1, {}));
  }
  // One tall product is faster than a batch, and spares `b` a gradient for each matrix.
  if (b.shape().rank() == 2 && SpecOf(a).IsRowMajor()) return ApplyToRows(MatMulOp(), {a, b});
  if (a.shape().rank() == 1) {
    const NDArray row = BroadcastProduct(Reshape(a, {1, a.shape()[0]}), b);
    return Reshape(row, ReplaceAxis(row.shape(), -2, {}));
  }
  const Shape batch = BroadcastShapes(BatchOf(a.shape()), BatchOf(b.shape()));
  const auto batched = [&](const NDArray& x) {
    return BroadcastTo(x, ReplaceAxis({0, x.shape()[-2], x.shape()[-1]}, 0, batch), {});
  };
  return Apply(MatMulOp(), {}, batched(a), batched(b));
}

// The parameter that `b` is the recorded transpose of, if there is one.
NDArray TransposedParameter(const NDArray& b) {
  const TapeNode* node = context.recording ? NodeOf(b) : nullptr;
  if (node == nullptr || !node->rule || node->rule->name() != "transpose") return {};
  if (node->outputs.front().retained) return {};
  const TapeLink& base = node->inputs.front();
  const TensorSpec& view = SpecOf(b);
  if (!base.node->slot || !base.node->slot->of_parameter || view.shape.rank() != 2) return {};
  const TensorSpec turned{
      view.dtype, {view.shape[1], view.shape[0]}, {view.strides[1], view.strides[0]}};
  if (turned != base.node->slot->spec()) return {};
  RequireCurrentHistory(StateOf(b));
  RequireSameTrace(node);
  NDArray parameter = Alias(b, turned);
  SetLink(parameter, base);
  return parameter;
}

NDArray ApplyDense(Arrays operands, const Name& name) {
  const DenseOp op(/*has_bias=*/operands.size() > DenseOp::kBias);
  if (operands[0].shape().rank() == 2) return Invoke(op, std::move(operands), name).front();
  const OpScope scope(DenseOp::kName, name);
  RequireDenseOperands(SpecsOf(operands));
  return ApplyToRows(op, std::move(operands));
}

}  // namespace

std::optional<BlasLayout> BlasLayout::Of(const TensorSpec& factor) {
  const int rank = factor.shape.rank();
  AxisWalk batch;
  for (int axis = 0; axis < rank - 2; ++axis)
    batch.Append(factor.shape[axis], factor.strides[axis]);
  if (batch.run_length() != batch.size()) return std::nullopt;

  for (const bool transposed : {false, true}) {
    const int inner = rank - (transposed ? 2 : 1);
    const int outer = rank - (transposed ? 1 : 2);
    // The stride of an axis of size one means nothing.
    const int64_t length = factor.shape[inner];
    const int64_t leading_stride = factor.shape[outer] == 1 ? length : factor.strides[outer];
    if ((length == 1 || factor.strides[inner] == 1) && leading_stride >= length) {
      return BlasLayout{transposed, leading_stride, batch.run_stride()};
    }
  }
  return std::nullopt;
}

size_t BlasLayout::CopyBytes(const TensorSpec& factor, DType dtype) {
  if (factor.dtype == dtype && Of(factor)) return 0;
  return AlignUp(factor.size() * SizeOf(dtype), kGpuAlignment);
}

Specs MatMulOp::Infer(InputSpecs inputs) const {
  RequireFactors(inputs);
  const Shape shape = ReplaceAxis(inputs[0].shape, -1, {inputs[1].shape[-1]});
  Specs outputs = {TensorSpec::RowMajor(inputs[0].dtype, shape)};
  if (sums_rows) outputs.push_back(TensorSpec::RowMajor(inputs[0].dtype, {shape[0]}));
  return outputs;
}

GpuSumPlan MatMulOp::GpuPlanOfRowSums(const TensorSpec& first) { return {first, AxisSet().set(1)}; }

// A second factor that all the samples share is a weight.
InputKind MatMulOp::KindOf(int input, const TensorSpec& spec) const {
  if (input >= kSum) return InputKind::kExact;
  const bool is_shared = spec.shape.rank() == 2 || spec.ExtentBytes() < spec.bytes();
  return input == 1 && is_shared ? InputKind::kWeight : InputKind::kFactor;
}

// The kernels round a float32 factor whenever the first is bfloat16, which suits only a weight. A
// GPU needs factors of one type, and would copy a weight for each matrix of a batch.
bool MatMulOp::TakesBFloat16(InputSpecs inputs, InputSpecs /*outputs*/,
                             const Target& target) const {
  if (inputs[0].dtype != DType::kBFloat16) return !target.is_gpu;
  if (inputs[1].dtype == DType::kBFloat16) return true;
  return target.is_gpu ? inputs[1].shape.rank() == 2 : KindOf(1, inputs[1]) == InputKind::kWeight;
}

size_t MatMulOp::GpuWorkspaceBytes(InputSpecs inputs, const Target& target) const {
  return std::max(ProductWorkspaceBytes(inputs, target),
                  sums_rows ? GpuPlanOfRowSums(inputs[0]).WorkspaceBytes() : 0);
}

int64_t MatMulOp::Cost(InputSpecs inputs, InputSpecs outputs) const {
  return ProductCost(*this, inputs, outputs);
}

Splits MatMulOp::SplitsOf(InputSpecs inputs, InputSpecs outputs) const {
  const int rank = outputs[0].shape.rank();
  Splits splits;
  for (int axis = 0; axis < rank - 2; ++axis) splits.push_back({{axis, axis}, {axis}});
  splits.push_back({.input_axes = {rank - 2, Split::kWhole},
                    .output_axes = {rank - 2},
                    .least_length = in_order ? 1 : kLeastProductRows});
  if (in_order) {
    splits.push_back({.input_axes = {rank - 1, rank - 2},
                      .output_axes = {Split::kWhole},
                      .order = OrderOfParts(descending),
                      .sum = kSum});
  }
  // Sums so far, and those of the rows, are cut as the product is.
  for (Split& split : splits) {
    const int axis = split.output_axes[0];
    split.input_axes.resize(inputs.size(), axis);
    split.output_axes.resize(outputs.size(), axis);
  }
  return splits;
}

Attributes MatMulOp::attributes() const {
  const Attributes order =
      JoinedIf(descending, JoinedIf(in_order, {}, {"in_order", true}), {"descending", true});
  return JoinedIf(sums_rows, order, {"sums_rows", true});
}

void MatMulOp::Save(Saver& saver) const { SaveFactors(saver); }

void MatMulOp::Gradient(Backprop& backprop) const {
  const NDArray& gradient = backprop.OutputGradient();
  if (backprop.Wants(0)) {
    backprop.Compute(0, InOrder(), Pack(gradient, Transpose(backprop.Input(1))));
  }
  if (backprop.Wants(1)) {
    backprop.Compute(1, InOrder(), Pack(Transpose(backprop.Input(0)), gradient));
  }
}

Specs DenseOp::Infer(InputSpecs inputs) const {
  RequireDenseOperands(inputs);
  return {TensorSpec::RowMajor(inputs[0].dtype, {inputs[0].shape[0], inputs[1].shape[0]})};
}

bool DenseOp::TakesBFloat16(InputSpecs inputs, InputSpecs outputs, const Target& target) const {
  return !target.is_gpu ||
         (inputs[0].dtype == DType::kBFloat16 && outputs[0].dtype == DType::kBFloat16);
}

size_t DenseOp::GpuSumBytes(const TensorSpec& x, const TensorSpec& weight) const {
  if (!has_bias || x.dtype != DType::kBFloat16) return 0;
  return AlignUp(x.shape[0] * weight.shape[0] * sizeof(float), kGpuAlignment);
}

size_t DenseOp::GpuWorkspaceBytes(InputSpecs inputs, const Target& target) const {
  return GpuSumBytes(inputs[0], inputs[1]) + ProductWorkspaceBytes(inputs, target);
}

int64_t DenseOp::Cost(InputSpecs inputs, InputSpecs outputs) const {
  return ProductCost(*this, inputs, outputs);
}

Splits DenseOp::SplitsOf(InputSpecs inputs, InputSpecs outputs) const {
  Splits splits = SplitsOfRows(inputs, outputs, 1, 1);
  for (Split& split : splits) split.least_length = kLeastProductRows;
  return splits;
}

Attributes DenseOp::attributes() const {
  return JoinedIf(descending, {{"has_bias", has_bias}}, {"descending", true});
}

void DenseOp::Save(Saver& saver) const { SaveFactors(saver); }

void DenseOp::Gradient(Backprop& backprop) const {
  const NDArray& gradient = backprop.OutputGradient();
  if (backprop.Wants(0)) backprop.Compute(0, MatMulOp(), Pack(gradient, backprop.Input(1)));
  if (has_bias && backprop.CanComputeBoth(1, kBias)) {
    backprop.ComputeBoth(1, kBias, MatMulOp::WithRowSums(descending),
                         Pack(Transpose(gradient), backprop.Input(0)));
    return;
  }
  if (backprop.Wants(1)) {
    backprop.Compute(1, MatMulOp::InOrder(descending),
                     Pack(Transpose(gradient), backprop.Input(0)));
  }
  if (has_bias && backprop.Wants(kBias)) {
    backprop.Compute(kBias, RowSumOp(1, backprop.InputShape(kBias), descending), Pack(gradient));
  }
}

}  // namespace internal

NDArray MatMul(const NDArray& a, const NDArray& b, const Name& name) {
  using internal::BatchOf;
  using internal::MatMulOp;
  // As a dense layer, it adds to a tied weight's gradient in place, and not through a transposed
  // copy.
  if (const NDArray weight = internal::TransposedParameter(b);
      weight.defined() && a.shape().rank() >= 2 && internal::SpecOf(a).IsRowMajor()) {
    const internal::OpScope scope(MatMulOp::kName, name);
    internal::RequireFactors(internal::Specs{internal::SpecOf(a), internal::SpecOf(b)});
    NDArray product = internal::ApplyDense(internal::Pack(a, weight), {});
    internal::LinkOf(b).node->outputs.front().bypass = internal::Bypass::kByMatMul;
    return product;
  }
  if (std::min(a.shape().rank(), b.shape().rank()) >= 2 &&
      BatchOf(a.shape()) == BatchOf(b.shape())) {
    return internal::Apply(MatMulOp(), name, a, b);
  }
  const internal::OpScope scope(MatMulOp::kName, name);
  internal::RequireFactors(internal::Specs{internal::SpecOf(a), internal::SpecOf(b)});
  internal::BroadcastShapes(BatchOf(a.shape()), BatchOf(b.shape()));
  return internal::BroadcastProduct(a, b);
}

NDArray Linear(const NDArray& x, const NDArray& weight, const Name& name) {
  return internal::ApplyDense(internal::Pack(x, weight), name);
}

NDArray Linear(const NDArray& x, const NDArray& weight, const NDArray& bias, const Name& name) {
  return internal::ApplyDense(internal::Pack(x, weight, bias), name);
}

}  // namespace tally
