#include "tally/ops/recurrent/recurrent_op.h"

#include <algorithm>
#include <utility>

#include "tally/base/op_scope.h"
#include "tally/base/tensor_spec.h"
#include "tally/imperative/autograd/backprop.h"
#include "tally/imperative/builtin/basic_ops.h"
#include "tally/ops/common/splits.h"
#include "tally/ops/matmul/matmul_op.h"
#include "tally/ops/reduce/reduce_op.h"
#include "tally/ops/views.h"

namespace tally::internal {
namespace {

NDArray ZerosBeside(const NDArray& array, DType dtype, const Shape& shape) {
  return Filled(*StateOf(array).device, TensorSpec::RowMajor(dtype, shape), 0, {});
}

// The kernels take no state or bias in bfloat16.
NDArray WidenedArray(const NDArray& array) {
  return array.dtype() == DType::kBFloat16 ? Apply(CopyOp(DType::kFloat32), {}, array) : array;
}

// The rows of `count` positions of a sequence, as one matrix.
NDArray RowsOfSteps(const NDArray& sequence, int64_t first, int64_t count) {
  const Shape& shape = sequence.shape();
  return Reshape(Slice(sequence, 0, first, first + count), {count * shape[1], shape[2]});
}

NDArray Projections(const Recurrence& recurrence, const NDArray& x, const NDArray& weight,
                    const NDArray& bias) {
  const Shape& shape = x.shape();
  const DenseOp op(/*has_bias=*/true, recurrence.GradientDescends());
  const NDArray rows = Apply(op, {}, Reshape(x, {shape[0] * shape[1], shape[2]}), weight, bias);
  return Reshape(rows, {shape[0], shape[1], rows.shape()[1]});
}

// Each step multiplied the weight by the hidden state of the step before it. `of_starts` is defined
// if the rows start at different positions.
void SetRecurrentWeightGradient(const Recurrence& recurrence, const NDArray& of_products,
                                const NDArray& of_starts, Backprop& backprop) {
  const int64_t steps = of_products.shape()[0];
  const int64_t later = std::max<int64_t>(steps - 1, 0);
  const int64_t shift = steps - later;
  const NDArray& sequence = backprop.Output(RecurrentOp::kSequence);
  Arrays factors = Pack(Transpose(RowsOfSteps(of_products, recurrence.reverse ? 0 : shift, later)),
                        RowsOfSteps(sequence, recurrence.reverse ? shift : 0, later));
  const MatMulOp product = MatMulOp::InOrder(recurrence.GradientDescends());
  backprop.Compute(RecurrentOp::kWeight, product, std::move(factors));
  if (recurrence.from_zero || steps == 0) return;
  const NDArray of_first =
      of_starts.defined() ? of_starts : RowsOfSteps(of_products, recurrence.Position(0, steps), 1);
  backprop.Compute(RecurrentOp::kWeight, product,
                   Pack(Transpose(of_first), backprop.Input(RecurrentOp::kFirstHidden)));
}

}  // namespace

Recurrence Recurrence::Of(const CallPart& part) const {
  Recurrence own = *this;
  // Only the part with the first step starts from zero.
  own.from_zero = from_zero && (reverse ? part.end == part.units : part.begin == 0);
  if (has_lengths) {
    const int64_t steps = part.inputs[0].shape[0];
    own.positions_before += part.Offset(steps);
    own.positions_after += steps - part.Offset(steps) - part.Length(steps);
  }
  return own;
}

Attributes Recurrence::attributes() const {
  Attributes all = {{"cell", CellName(cell)}, {"reverse", reverse}, {"from_zero", from_zero}};
  if (has_lengths) all.emplace_back("has_lengths", true);
  if (positions_before > 0) all.emplace_back("positions_before", positions_before);
  if (positions_after > 0) all.emplace_back("positions_after", positions_after);
  return all;
}

RecurrentSizes::RecurrentSizes(const TensorSpec& gates, const TensorSpec& weight)
    : dtype(gates.dtype),
      weight_dtype(weight.dtype),
      steps(gates.shape[0]),
      batch(gates.shape[1]),
      hidden(weight.shape[1]),
      width(weight.shape[0]) {}

size_t RecurrentSizes::GpuWeightBytes() const {
  return weight_dtype == dtype ? 0 : AlignUp(width * hidden * SizeOf(dtype), kGpuAlignment);
}

size_t RecurrentSizes::GpuHiddenBytes() const {
  return is_narrow() ? AlignUp(batch * hidden * SizeOf(dtype), kGpuAlignment) : 0;
}

Specs RecurrentOp::Infer(InputSpecs inputs) const {
  RequireSameType(inputs.first(kLengths));
  const RecurrentSizes sizes(inputs[kProjections], inputs[kWeight]);
  const TensorSpec state = TensorSpec::RowMajor(sizes.dtype, {sizes.batch, sizes.hidden});
  const TensorSpec states =
      TensorSpec::RowMajor(sizes.dtype, {sizes.steps, sizes.batch, sizes.hidden});
  Specs outputs = {TensorSpec::RowMajor(sizes.dtype, inputs[kProjections].shape), states, states,
                   state};
  if (recurrence.cell == Cell::kLstm) outputs.push_back(state);
  return outputs;
}

// One step's products come last.
size_t RecurrentOp::GpuWorkspaceBytes(InputSpecs inputs, const Target& target) const {
  const RecurrentSizes sizes(inputs[kProjections], inputs[kWeight]);
  if (inputs[kProjections].size() == 0) return 0;
  return sizes.GpuWeightBytes() + sizes.GpuHiddenBytes() +
         AlignUp(target.blas_workspace_bytes, kGpuAlignment) + sizes.ProductBytes();
}

int64_t RecurrentOp::Cost(InputSpecs inputs, InputSpecs outputs) const {
  return inputs[kProjections].size() * inputs[kWeight].shape[1] + Operator::Cost(inputs, outputs);
}

Splits RecurrentOp::SplitsOf(InputSpecs inputs, InputSpecs outputs) const {
  constexpr int kWhole = Split::kWhole;
  Split split{.input_axes = {0},
              .output_axes = {0, 0, 0},
              .order = OrderOfParts(/*descending=*/recurrence.reverse),
              .carries = {{kFirstHidden, kLastHidden}}};
  split.input_axes.resize(inputs.size(), kWhole);
  split.output_axes.resize(outputs.size(), kWhole);
  if (recurrence.cell == Cell::kLstm) split.carries.push_back({kFirstCell, kLastCell});
  // The product of a single row has other bits if the weight is not packed.
  if (inputs[kProjections].shape[1] == 1) split.least_length = RecurrentSizes::kFewestPackedSteps;
  return {split};
}

std::shared_ptr<const Operator> RecurrentOp::ForPart(const CallPart& part) const {
  return std::make_shared<RecurrentOp>(recurrence.Of(part));
}

void RecurrentOp::Save(Saver& saver) const {
  saver.Input(kWeight);
  if (saver.Wants(kWeight) && !recurrence.from_zero) saver.Input(kFirstHidden);
  if (recurrence.has_lengths) saver.Input(kLengths);
  for (const int output : {kGates, kMemos, kSequence}) saver.Output(output);
}

void RecurrentOp::Gradient(Backprop& backprop) const {
  using Back = RecurrentGradientOp;
  const bool is_lstm = recurrence.cell == Cell::kLstm;
  const NDArray& sequence = backprop.Output(kSequence);
  const Shape state = {sequence.shape()[1], sequence.shape()[2]};
  Arrays operands =
      Pack(backprop.Output(kGates), backprop.Input(kWeight), backprop.Output(kMemos), sequence);
  for (int output = kSequence; output <= (is_lstm ? kLastCell : kLastHidden); ++output) {
    NDArray& gradient = backprop.OutputGradient(output);
    if (!gradient.defined()) {
      gradient = output == kSequence ? ZerosBeside(sequence, sequence.dtype(), sequence.shape())
                                     : ZerosBeside(sequence, Widened(sequence.dtype()), state);
    }
    operands.push_back(std::move(gradient));
  }
  if (recurrence.has_lengths) operands.push_back(backprop.Input(kLengths));
  const bool needs_starts = recurrence.has_lengths && recurrence.reverse && !recurrence.from_zero &&
                            backprop.Wants(kWeight);
  if (needs_starts) {
    operands.push_back(
        ZerosBeside(sequence, sequence.dtype(), {state[0], backprop.Input(kWeight).shape()[0]}));
  }
  const Arrays of = Invoke(Back(recurrence), std::move(operands), {});
  const NDArray& of_products = of[is_lstm ? Back::kOfProjections : Back::kOfProducts];
  if (backprop.Wants(kWeight)) {
    SetRecurrentWeightGradient(recurrence, of_products,
                               needs_starts ? of[Back::kOfStarts] : NDArray(), backprop);
  }
  if (backprop.Wants(kProjections)) backprop.Set(kProjections, of[Back::kOfProjections]);
  if (backprop.Wants(kFirstHidden)) backprop.Set(kFirstHidden, of[Back::kOfFirstHidden]);
  if (is_lstm && backprop.Wants(kFirstCell)) backprop.Set(kFirstCell, of[Back::kOfFirstCell]);
  if (!is_lstm && backprop.Wants(kBias)) {
    backprop.Compute(kBias, RowSumOp(2, backprop.InputShape(kBias), recurrence.GradientDescends()),
                     Pack(of_products));
  }
}

void RecurrentOp::RejectIndex(const KernelArgs& args, int64_t position, int64_t index) const {
  Reject("sequence ", position, " has length ", index, ", but must have from 0 to the input's ",
         MostLength(args), " steps");
}

Specs RecurrentGradientOp::Infer(InputSpecs inputs) const {
  const TensorSpec gates = TensorSpec::RowMajor(inputs[kGates].dtype, inputs[kGates].shape);
  const TensorSpec state = TensorSpec::RowMajor(gates.dtype, inputs[kOfLastHidden].shape);
  Specs outputs = {gates, state, recurrence.cell == Cell::kLstm ? state : gates};
  if (starts() < std::ssize(inputs)) outputs.push_back(inputs[starts()].Compacted());
  return outputs;
}

size_t RecurrentGradientOp::GpuWorkspaceBytes(InputSpecs inputs, const Target& target) const {
  if (inputs[kGates].size() == 0) return 0;
  return RecurrentSizes(inputs[kGates], inputs[kWeight]).GpuWeightBytes() +
         target.blas_workspace_bytes;
}

int64_t RecurrentGradientOp::Cost(InputSpecs inputs, InputSpecs outputs) const {
  return inputs[kGates].size() * inputs[kWeight].shape[1] + Operator::Cost(inputs, outputs);
}

Splits RecurrentGradientOp::SplitsOf(InputSpecs inputs, InputSpecs outputs) const {
  constexpr int kWhole = Split::kWhole;
  const bool is_lstm = recurrence.cell == Cell::kLstm;
  Split split{.input_axes = {0, kWhole, 0, 0, 0},
              .output_axes = {0, kWhole, is_lstm ? kWhole : 0},
              .order = OrderOfParts(recurrence.GradientDescends()),
              .carries = {{kOfLastHidden, kOfFirstHidden}}};
  split.input_axes.resize(inputs.size(), kWhole);
  if (is_lstm) split.carries.push_back({kOfLastCell, kOfFirstCell});
  split.output_axes.resize(outputs.size(), kWhole);
  if (outputs.size() > kOfStarts) split.carries.push_back({starts(), kOfStarts});
  return {split};
}

std::shared_ptr<const Operator> RecurrentGradientOp::ForPart(const CallPart& part) const {
  return std::make_shared<RecurrentGradientOp>(recurrence.Of(part));
}

std::vector<NDArray> Recur(Cell cell, const NDArray& x, const RecurrentWeights& weights,
                           std::vector<NDArray> state, bool reverse, const NDArray& lengths,
                           const Name& name) {
  const bool is_lstm = cell == Cell::kLstm;
  const RecurrentOp op({.cell = cell,
                        .reverse = reverse,
                        .from_zero = state.empty(),
                        .has_lengths = lengths.defined()});
  const OpScope scope(CellName(cell), name);
  if (state.empty()) {
    state.assign(is_lstm ? 2 : 1,
                 ZerosBeside(x, Widened(x.dtype()), {x.shape()[1], weights.hidden.shape()[1]}));
  }
  const NDArray hidden_bias = WidenedArray(weights.hidden_bias);
  const NDArray bias =
      is_lstm ? Apply(AddOp(), {}, weights.input_bias, hidden_bias) : weights.input_bias;
  Arrays operands = Pack(Projections(op.recurrence, x, weights.input, bias), weights.hidden,
                         WidenedArray(state[0]), is_lstm ? WidenedArray(state[1]) : hidden_bias);
  if (lengths.defined()) operands.push_back(lengths);
  const Arrays outputs = Invoke(op, std::move(operands), {});
  return {outputs.begin() + RecurrentOp::kSequence, outputs.end()};
}

}  // namespace tally::internal
