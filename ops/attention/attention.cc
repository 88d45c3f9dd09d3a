#include "tally/ops/attention.h"

#include <algorithm>
#include <utility>

#include "tally/base/op_scope.h"
#include "tally/base/tensor_spec.h"
#include "tally/imperative/autograd/backprop.h"
#include "tally/imperative/record.h"
#include "tally/ndarray/runtime_state.h"
#include "tally/ops/attention/attention_bands.h"
#include "tally/ops/attention/attention_op.h"
#include "tally/ops/attention/attention_problem.h"
#include "tally/ops/common/shape_rules.h"
#include "tally/ops/common/splits.h"
#include "tally/ops/random/random_op.h"

namespace tally {
namespace internal {
namespace {

// A result or a gradient, whose last axis is `width`. If the heads of `factor` lie side by side, so
// do these, and joining them takes no copy.
TensorSpec LaidOutAs(const TensorSpec& factor, bool head_axis, int64_t width) {
  TensorSpec spec = TensorSpec::RowMajor(factor.dtype, ReplaceAxis(factor.shape, -1, {width}));
  const int heads = spec.shape.rank() - 3;
  if (head_axis && spec.size() > 0 && factor.strides[heads] < factor.strides[heads + 1]) {
    spec.strides[heads] = width;
    spec.strides[heads + 1] = spec.shape[heads] * width;
  }
  return spec;
}

AttentionFactors SizesOfFactors(const AttentionSettings& settings, InputSpecs inputs) {
  SmallVector<TensorView, 3> views;
  for (const TensorSpec& factor : inputs.first(settings.factors())) views.push_back({factor});
  return {settings, views};
}

// Only cuBLAS reaches a GPU's tensor cores. Without them, tiles need no workspace.
size_t BandWorkspace(const AttentionSettings& settings, InputSpecs inputs, const Target& target,
                     BandPlan::Sides sides) {
  const DType dtype = inputs[0].dtype;
  const bool is_rounded = dtype == DType::kBFloat16 || (dtype == DType::kFloat32 && target.tf32);
  if (!is_rounded || inputs[0].size() == 0 || settings.KeyCount(inputs) == 0) return 0;
  const int64_t matrices = settings.Samples(inputs[0]).num_elements() * settings.key_heads;
  return BandPlan(SizesOfFactors(settings, inputs), matrices, dtype, sides).bytes +
         target.blas_workspace_bytes;
}

int64_t PairCost(const AttentionSettings& settings, InputSpecs inputs) {
  constexpr int64_t kSoftmaxCost = 32;
  const int64_t queries = settings.Samples(inputs[0]).num_elements() * inputs[0].shape[-2];
  return (inputs[0].size() + queries * settings.heads * kSoftmaxCost) * settings.KeyCount(inputs);
}

// Cuts the samples of any of the three operators, and of all its outputs.
Splits SplitsOfSamples(const AttentionSettings& settings, InputSpecs inputs, InputSpecs outputs) {
  const int sample_axes = settings.Samples(inputs[0]).rank();
  Splits splits = SplitsOfRows(inputs, outputs, inputs.size(), sample_axes);
  for (Split& split : splits) {
    for (int input = settings.mask(); input < settings.key(); ++input) {
      const Shape& shape = inputs[input].shape;
      const int axis = split.input_axes[0] - (sample_axes + 3 - shape.rank());
      split.input_axes[input] = axis >= 0 && shape[axis] > 1 ? axis : Split::kWhole;
    }
    if (settings.dropout > 0) split.input_axes[settings.key()] = Split::kWhole;
    // The totals have all the samples along one axis.
    const int totals = settings.operands() + AttentionBase::kSavedLogTotals;
    if (totals < std::ssize(inputs)) split.input_axes[totals] = 0;
  }
  return splits;
}

AttentionSettings SettingsFor(const Arrays& factors, const AttentionOptions& options) {
  RequireDropoutRate(options.dropout);  // Outside training too, to fail early.
  AttentionSettings settings{.heads = options.heads,
                             .key_heads = options.key_heads.value_or(options.heads),
                             .head_axis = options.head_axis,
                             .causal = options.causal,
                             .align_end = options.align_end,
                             .packed = factors.size() == 1,
                             .padded = options.padding.defined(),
                             .masked = options.mask.defined(),
                             .biased = options.bias.defined(),
                             .scale = options.scale,
                             .dropout = context.training ? options.dropout : 0};
  if (!options.head_axis) return settings;
  if (settings.packed) Reject("packed heads lie side by side; with head_axis, call Attention");
  RequireFactorRank(SpecOf(factors[0]), "queries", /*head_axis=*/true);
  RequireFactorRank(SpecOf(factors[1]), "keys", /*head_axis=*/true);
  if (options.heads == 1) settings.heads = factors[0].shape()[-3];
  settings.key_heads = options.key_heads.value_or(factors[1].shape()[-3]);
  return settings;
}

NDArray Attend(Arrays operands, const AttentionOptions& options, const Name& name) {
  const OpScope scope(AttentionOp::kName, name);
  const AttentionOp op(SettingsFor(operands, options));
  for (const NDArray* array : {&options.padding, &options.mask, &options.bias}) {
    if (array->defined()) operands.push_back(*array);
  }
  if (op.settings.dropout > 0) {
    op.Infer(SpecsOf(operands));  // A call that is refused draws no key.
    DeviceState* device = StateOf(operands.front()).device;
    operands.push_back(Invoke(RandomKeyOp(), {}, name, {.device = device}).front());
  }
  return Invoke(op, std::move(operands), name).front();
}

}  // namespace

AxisWalk WalkOfSamples(const TensorSpec& spec, bool head_axis) {
  AxisWalk walk;
  for (int axis = 0; axis < spec.shape.rank() - (head_axis ? 3 : 2); ++axis) {
    walk.Append(spec.shape[axis], spec.strides[axis]);
  }
  return walk;
}

Shape PairShape(const Shape& samples, int64_t heads, int64_t queries, int64_t keys) {
  SmallVector<int64_t, Shape::kMaxRank> sizes(samples.dims().begin(), samples.dims().end());
  for (const int64_t size : {heads, queries, keys}) sizes.push_back(size);
  return Shape(sizes);
}

Shape AttentionSettings::Samples(const TensorSpec& factor) const {
  return Shape(factor.shape.dims().first(factor.shape.rank() - (head_axis ? 3 : 2)));
}

Attributes AttentionSettings::attributes() const {
  Attributes all = {{"heads", heads},
                    {"causal", causal},
                    {"packed", packed},
                    {"padded", padded},
                    {"dropout", dropout}};
  if (key_heads != heads) all.emplace_back("key_heads", key_heads);
  if (head_axis) all.emplace_back("head_axis", true);
  if (align_end) all.emplace_back("align_end", true);
  if (masked) all.emplace_back("masked", true);
  if (biased) all.emplace_back("biased", true);
  if (scale) all.emplace_back("scale", *scale);
  if (first_sample > 0) all.emplace_back("first_sample", first_sample);
  return all;
}

AttentionSettings AttentionSettings::Of(const CallPart& part) const {
  AttentionSettings settings = *this;
  if (dropout > 0) settings.first_sample += part.Offset(Samples(part.inputs[0]).num_elements());
  return settings;
}

// The products need contiguous rows that do not overlap, and samples at equal distances.
bool AttentionBase::AcceptsLayout(int input, const TensorSpec& spec) const {
  if (spec.IsRowMajor() || (input >= settings.mask() && input < settings.key())) return true;
  const int later = input - settings.operands();
  if (input >= settings.factors() && later != kOfResult && later != kSavedResult) return false;
  const int last = spec.shape.rank() - 1;
  const AxisWalk samples = WalkOfSamples(spec, settings.head_axis);
  return (spec.shape[last] == 1 || spec.strides[last] == 1) &&
         (spec.shape[last - 1] == 1 || spec.strides[last - 1] >= spec.shape[last]) &&
         samples.run_length() == samples.size();
}

bool AttentionBase::MultipliesBFloat16(InputSpecs inputs, InputSpecs outputs,
                                       const Target& target) const {
  const auto are_narrow = [](InputSpecs specs) {
    return std::ranges::count(specs, DType::kBFloat16, &TensorSpec::dtype) == std::ssize(specs);
  };
  if (!are_narrow(inputs.first(settings.factors())) || !are_narrow(outputs)) return false;
  const AttentionFactors factors = SizesOfFactors(settings, inputs);
  return target.is_gpu || std::max(factors.keys.width, factors.values.width) <= kWidestNarrowHead;
}

Specs AttentionOp::Infer(InputSpecs inputs) const {
  const int64_t width = RequireAttentionInputs(settings, inputs);
  const TensorSpec& queries = inputs[0];
  const int64_t batch = settings.Samples(queries).num_elements();
  const int64_t total_terms = queries.shape[-2] * (settings.biased ? 2 : 1);
  return {LaidOutAs(queries, settings.head_axis, width * (settings.head_axis ? 1 : settings.heads)),
          TensorSpec::RowMajor(queries.dtype, {batch, settings.heads, total_terms})};
}

size_t AttentionOp::GpuWorkspaceBytes(InputSpecs inputs, const Target& target) const {
  return BandWorkspace(settings, inputs, target, BandPlan::kForward);
}

int64_t AttentionOp::Cost(InputSpecs inputs, InputSpecs outputs) const {
  return PairCost(settings, inputs) + Operator::Cost(inputs, outputs);
}

Splits AttentionOp::SplitsOf(InputSpecs inputs, InputSpecs outputs) const {
  Splits splits = SplitsOfSamples(settings, inputs, outputs);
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
  bool wants_factor = false;
  for (int input = 0; input < settings.operands(); ++input) {
    operands.push_back(backprop.Input(input));
    wants_factor |= input < settings.factors() && backprop.Wants(input);
  }
  operands.push_back(std::move(backprop.OutputGradient()));
  operands.push_back(backprop.Output(kResult));
  operands.push_back(backprop.Output(kLogTotals));
  if (settings.biased && backprop.Wants(settings.bias())) {
    backprop.Compute(settings.bias(), AttentionBiasGradientOp(settings), operands);
  }
  if (!wants_factor) return;
  Arrays gradients = Invoke(AttentionGradientOp(settings), std::move(operands), {});
  for (int input = 0; input < settings.factors(); ++input) {
    if (backprop.Wants(input)) backprop.Set(input, std::move(gradients[input]));
  }
}

Specs AttentionGradientOp::Infer(InputSpecs inputs) const {
  Specs outputs;
  for (const TensorSpec& factor : inputs.first(settings.factors())) {
    outputs.push_back(LaidOutAs(factor, settings.head_axis, factor.shape[-1]));
  }
  return outputs;
}

bool AttentionGradientOp::TakesBFloat16(InputSpecs inputs, InputSpecs outputs,
                                        const Target& target) const {
  return MultipliesBFloat16(inputs, outputs, target) &&
         inputs[settings.operands() + kOfResult].dtype == DType::kBFloat16;
}

size_t AttentionGradientOp::CpuWorkspaceBytes(InputSpecs inputs) const {
  if (inputs[0].dtype != DType::kBFloat16) return 0;
  return settings.Samples(inputs[0]).num_elements() * settings.key_heads *
         SizesOfFactors(settings, inputs).HeadSumBytes();
}

size_t AttentionGradientOp::GpuWorkspaceBytes(InputSpecs inputs, const Target& target) const {
  return BandWorkspace(settings, inputs, target, BandPlan::kBackward);
}

int64_t AttentionGradientOp::Cost(InputSpecs inputs, InputSpecs outputs) const {
  return 2 * PairCost(settings, inputs) + Operator::Cost(inputs, outputs);
}

Splits AttentionGradientOp::SplitsOf(InputSpecs inputs, InputSpecs outputs) const {
  return SplitsOfSamples(settings, inputs, outputs);
}

std::shared_ptr<const Operator> AttentionGradientOp::ForPart(const CallPart& part) const {
  return std::make_shared<AttentionGradientOp>(settings.Of(part));
}

Specs AttentionBiasGradientOp::Infer(InputSpecs inputs) const {
  const TensorSpec& bias = inputs[settings.bias()];
  return {TensorSpec::RowMajor(bias.dtype, bias.shape)};
}

int64_t AttentionBiasGradientOp::Cost(InputSpecs inputs, InputSpecs outputs) const {
  return PairCost(settings, inputs) + Operator::Cost(inputs, outputs);
}

// The gradient, and a sum so far, are cut as the bias is.
Splits AttentionBiasGradientOp::SplitsOf(InputSpecs inputs, InputSpecs outputs) const {
  Splits splits = SplitsOfSamples(settings, inputs, outputs);
  for (Split& split : splits) {
    const int axis = split.input_axes[settings.bias()];
    split.output_axes = {axis};
    if (sum() < std::ssize(inputs)) split.input_axes[sum()] = axis;
    if (axis != Split::kWhole) continue;
    split.order = Split::Order::kAscending;
    split.sum = sum();
  }
  return splits;
}

std::shared_ptr<const Operator> AttentionBiasGradientOp::ForPart(const CallPart& part) const {
  return std::make_shared<AttentionBiasGradientOp>(settings.Of(part));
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
