#include "tally/ops/attention.h"

#include <cmath>
#include <utility>

#include "tally/base/op_scope.h"
#include "tally/base/tensor_spec.h"
#include "tally/imperative/autograd/backprop.h"
#include "tally/imperative/record.h"
#include "tally/ndarray/runtime_state.h"
#include "tally/ops/attention/attention_op.h"
#include "tally/ops/common/shape_rules.h"
#include "tally/ops/common/splits.h"
#include "tally/ops/random/random_op.h"

namespace tally {
namespace internal {
namespace {

Shape WithoutLastAxes(const Shape& shape, int count) {
  return Shape(shape.dims().first(shape.rank() - count));
}

void RequireHeads(const TensorSpec& factor, std::string_view what, int64_t heads, int parts = 1) {
  if (factor.shape.rank() < 2) {
    Reject("the ", what, " are ", factor.shape, ", but must be [..., length, features]");
  }
  const int64_t features = factor.shape[-1];
  if (features == 0 || features % parts != 0 || features / parts % heads != 0) {
    Reject("the ", what, " have ", features, " features, which do not divide into ",
           parts == 1 ? "" : "three times ", heads, " heads");
  }
}

void RequireMatchingFactors(InputSpecs factors, int64_t heads) {
  RequireHeads(factors[0], "queries", heads);
  RequireHeads(factors[1], "keys", heads);
  RequireHeads(factors[2], "values", heads);
  const Shape& queries = factors[0].shape;
  const Shape& keys = factors[1].shape;
  const Shape& values = factors[2].shape;
  if (WithoutLastAxes(queries, 2) != WithoutLastAxes(keys, 2) || queries[-1] != keys[-1]) {
    Reject("the queries ", queries, " and the keys ", keys, " may differ only in length");
  }
  if (WithoutLastAxes(keys, 1) != WithoutLastAxes(values, 1)) {
    Reject("the keys ", keys, " and the values ", values, " may differ only in the last axis");
  }
}

// The pairs of a query and a key, in one head of every sample.
int64_t PairCount(const AttentionSettings& settings, InputSpecs inputs) {
  return inputs[0].size() / inputs[0].shape[-1] * inputs[settings.packed ? 0 : 1].shape[-2];
}

// A GPU takes one head at a time, and has `matrices` numbers for each of its pairs after cuBLAS's
// part. A CPU's tiles are on the stack.
size_t PairWorkspace(const AttentionSettings& settings, InputSpecs inputs, const Target& target,
                     int matrices) {
  const int64_t pairs = PairCount(settings, inputs);
  if (pairs == 0) return 0;
  return AlignUp(target.blas_workspace_bytes, kGpuAlignment) +
         matrices * pairs * SizeOf(inputs[0].dtype);
}

int64_t PairCost(const AttentionSettings& settings, InputSpecs inputs) {
  constexpr int64_t kSoftmaxCost = 32;
  return PairCount(settings, inputs) * (inputs[0].shape[-1] + settings.heads * kSoftmaxCost);
}

NDArray Attend(Arrays operands, const AttentionOptions& options, const Name& name) {
  const OpScope scope(AttentionOp::kName, name);
  RequireDropoutRate(options.dropout);  // Outside training too, to fail early.
  const AttentionOp op({.heads = options.heads,
                        .causal = options.causal,
                        .packed = operands.size() == 1,
                        .padded = options.padding.defined(),
                        .dropout = context.training ? options.dropout : 0});
  if (op.settings.padded) operands.push_back(options.padding);
  if (op.settings.dropout > 0) {
    op.Infer(SpecsOf(operands));  // A call that is refused draws no key.
    DeviceState* device = StateOf(operands.front()).device;
    operands.push_back(Invoke(RandomKeyOp(), {}, name, {.device = device}).front());
  }
  return Invoke(op, std::move(operands), name).front();
}

}  // namespace

Attributes AttentionSettings::attributes() const {
  return JoinedIf(first_sample > 0,
                  {{"heads", heads},
                   {"causal", causal},
                   {"packed", packed},
                   {"padded", padded},
                   {"dropout", dropout}},
                  {"first_sample", first_sample});
}

AttentionSettings AttentionSettings::Of(const CallPart& part) const {
  AttentionSettings settings = *this;
  const int64_t samples = WithoutLastAxes(part.inputs[0].shape, 2).num_elements();
  if (dropout > 0) settings.first_sample += part.Offset(samples);
  return settings;
}

AttentionFactors::AttentionFactors(const AttentionSettings& settings,
                                   std::span<const TensorView> arrays) {
  const auto factor = [&](int index) -> HeadMatrices {
    const TensorView& array = arrays[settings.packed ? 0 : index];
    const int64_t features = array.shape[-1] / (settings.packed ? 3 : 1);
    return {array.data, array.shape[-2], features / settings.heads, array.shape[-1],
            settings.packed ? index * features : 0};
  };
  queries = factor(0);
  keys = factor(1);
  values = factor(2);
}

AttentionProblem::AttentionProblem(const AttentionSettings& settings,
                                   std::span<const TensorView> inputs)
    : AttentionFactors(settings, inputs),
      batch(WithoutLastAxes(inputs[0].shape, 2).num_elements()),
      heads(settings.heads),
      query_blocks(DivideUp(queries.length, kQueryBlock)),
      causal(settings.causal),
      padding(settings.padded ? inputs[settings.factors()].As<bool>() : nullptr),
      scale(1 / std::sqrt(static_cast<double>(queries.width))),
      drops(settings.dropout > 0),
      random(drops ? inputs[settings.key()].As<RandomKey>() : nullptr),
      first_sample(settings.first_sample),
      drop_threshold(DropoutOp(settings.dropout).Threshold()),
      kept_scale(DropoutOp(settings.dropout).Scale()) {}

HeadMatrices AttentionProblem::Result(const TensorView& array) const {
  return {array.data, queries.length, values.width, heads * values.width, 0};
}

Specs AttentionOp::Infer(InputSpecs inputs) const {
  const InputSpecs factors = inputs.first(settings.factors());
  RequireSameType(factors);
  RequireFloating(factors[0], "the input");
  if (settings.heads < 1) Reject("heads is ", settings.heads, ", but must be at least 1");
  if (settings.packed) {
    RequireHeads(factors[0], "packed queries, keys and values", settings.heads, 3);
  } else {
    RequireMatchingFactors(factors, settings.heads);
  }
  const Shape& queries = factors.front().shape;
  const Shape& values = factors.back().shape;
  if (settings.padded) {
    const TensorSpec& padding = inputs[settings.factors()];
    if (padding.dtype != DType::kBool || padding.shape != WithoutLastAxes(values, 1)) {
      Reject("the padding is ", padding.dtype, " ", padding.shape, ", but must be bool ",
             WithoutLastAxes(values, 1), ", one for each key");
    }
  }
  const DType dtype = factors[0].dtype;
  const int64_t width = values[-1] / (settings.packed ? 3 : 1);
  const int64_t batch = WithoutLastAxes(queries, 2).num_elements();
  return {TensorSpec::RowMajor(dtype, ReplaceAxis(queries, -1, {width})),
          TensorSpec::RowMajor(dtype, {batch, settings.heads, queries[-2]})};
}

size_t AttentionOp::GpuWorkspaceBytes(InputSpecs inputs, const Target& target) const {
  return PairWorkspace(settings, inputs, target, 1);
}

int64_t AttentionOp::Cost(InputSpecs inputs, InputSpecs outputs) const {
  return PairCost(settings, inputs) + Operator::Cost(inputs, outputs);
}

// The totals have all the samples along one axis.
Splits AttentionOp::SplitsOf(InputSpecs inputs, InputSpecs outputs) const {
  Splits splits = SplitsOfRows(inputs, outputs, settings.key(), inputs[0].shape.rank() - 2);
  for (Split& split : splits) split.output_axes[kLogTotals] = 0;
  return splits;
}

std::shared_ptr<const Operator> AttentionOp::ForPart(const CallPart& part) const {
  return std::make_shared<AttentionOp>(settings.Of(part));
}

void AttentionOp::Save(Saver& saver) const {
  for (int input = 0; input < settings.operands(); ++input) saver.Input(input);
  saver.Output(kResult);
  saver.Output(kLogTotals);
}

void AttentionOp::Gradient(Backprop& backprop) const {
  Arrays operands;
  for (int input = 0; input < settings.operands(); ++input) {
    operands.push_back(backprop.Input(input));
  }
  operands.push_back(std::move(backprop.OutputGradient()));
  operands.push_back(backprop.Output(kResult));
  operands.push_back(backprop.Output(kLogTotals));
  Arrays gradients = Invoke(AttentionGradientOp(settings), std::move(operands), {});
  for (int input = 0; input < settings.factors(); ++input) {
    if (backprop.Wants(input)) backprop.Set(input, std::move(gradients[input]));
  }
}

Specs AttentionGradientOp::Infer(InputSpecs inputs) const {
  Specs outputs;
  for (const TensorSpec& factor : inputs.first(settings.factors())) {
    outputs.push_back(TensorSpec::RowMajor(factor.dtype, factor.shape));
  }
  return outputs;
}

size_t AttentionGradientOp::GpuWorkspaceBytes(InputSpecs inputs, const Target& target) const {
  return PairWorkspace(settings, inputs, target, 2);
}

int64_t AttentionGradientOp::Cost(InputSpecs inputs, InputSpecs outputs) const {
  return 2 * PairCost(settings, inputs) + Operator::Cost(inputs, outputs);
}

Splits AttentionGradientOp::SplitsOf(InputSpecs inputs, InputSpecs outputs) const {
  Splits splits = SplitsOfRows(inputs, outputs, inputs.size(), inputs[0].shape.rank() - 2);
  for (Split& split : splits) {
    if (settings.dropout > 0) split.input_axes[settings.key()] = Split::kWhole;
    split.input_axes[settings.operands() + kLogTotals] = 0;
  }
  return splits;
}

std::shared_ptr<const Operator> AttentionGradientOp::ForPart(const CallPart& part) const {
  return std::make_shared<AttentionGradientOp>(settings.Of(part));
}

}  // namespace internal

NDArray Attention(const NDArray& queries, const NDArray& keys, const NDArray& values,
                  const AttentionOptions& options, const Name& name) {
  return internal::Attend(internal::Pack(queries, keys, values), options, name);
}

NDArray SelfAttention(const NDArray& packed, const AttentionOptions& options, const Name& name) {
  return internal::Attend(internal::Pack(packed), options, name);
}

}  // namespace tally
