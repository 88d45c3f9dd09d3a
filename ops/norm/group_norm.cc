#include "tally/ops/group_norm.h"

#include <utility>

#include "tally/imperative/autograd/backprop.h"
#include "tally/ops/arithmetic.h"
#include "tally/ops/common/broadcast.h"
#include "tally/ops/common/splits.h"
#include "tally/ops/norm/group_norm_op.h"
#include "tally/ops/norm/recorded_norm.h"
#include "tally/ops/reduce.h"
#include "tally/ops/views.h"

namespace tally {
namespace internal {
namespace {

// The layout in which the kernels get x.
TensorSpec GroupNormSpec(const TensorSpec& x) {
  return HasChannelsLast(x) ? WithChannelsLast(x.dtype, x.shape)
                            : TensorSpec::RowMajor(x.dtype, x.shape);
}

// One sample with gaps after it could seem to lie otherwise than the whole batch does, so only an
// array that the kernels take as it is can be cut.
Splits SplitsOfSamples(InputSpecs inputs, InputSpecs outputs, size_t cut) {
  if (!inputs[0].SameLayout(GroupNormSpec(inputs[0]))) return {};
  return SplitsOfRows(inputs, outputs, cut, 1);
}

}  // namespace

Specs GroupNormOp::Infer(InputSpecs inputs) const {
  const TensorSpec& x = inputs[0];
  RequireFloating(x, "the input");
  RequireSameType(inputs);
  if (!(epsilon >= 0)) Reject("epsilon is ", epsilon, ", but must be at least 0");
  if (groups < 1) Reject("groups is ", groups, ", but must be at least 1");
  if (x.shape.rank() < 2) Reject("the input is ", x.shape, ", but must be [batch, channels, ...]");
  if (Shape(x.shape.dims().subspan(1)).num_elements() == 0) {
    Reject("the input is ", x.shape, ", but only its batch may be empty");
  }
  const int64_t channels = x.shape[1];
  if (channels % groups != 0) {
    Reject("the input has ", channels, " channels, which do not divide into ", groups, " groups");
  }
  for (const int input : {1, 2}) {
    if (inputs[input].shape == Shape{channels}) continue;
    Reject("the input ", x.shape, " has ", channels, " channels, but the ",
           input == 1 ? "weight" : "bias", " is ", inputs[input].shape);
  }
  return {GroupNormSpec(x), TensorSpec::RowMajor(x.dtype, {x.shape[0], groups, 2})};
}

size_t GroupNormOp::CpuWorkspaceBytes(InputSpecs inputs) const {
  return GroupLayout(inputs[0], groups).planes * sizeof(TwoSums<double>);
}

size_t GroupNormOp::GpuWorkspaceBytes(InputSpecs inputs, const Target& /*target*/) const {
  return GpuChannelPlan(GroupLayout(inputs[0], groups).GroupSplit()).WorkspaceBytes();
}

Splits GroupNormOp::SplitsOf(InputSpecs inputs, InputSpecs outputs) const {
  return SplitsOfSamples(inputs, outputs, 1);
}

void GroupNormOp::Save(Saver& saver) const {
  saver.Inputs({0, 1});
  saver.Output(1);
}

void GroupNormOp::Gradient(Backprop& backprop) const {
  const TensorSpec layout = GroupNormSpec(SpecOf(backprop.Input(0)));
  const NDArray x = InLayout(backprop.Input(0), layout);
  const NDArray& weight = backprop.Input(1);
  const NDArray& statistics = backprop.Output(1);
  NDArray& gradient = backprop.OutputGradient();
  gradient = InLayout(std::move(gradient), layout);
  const Arrays sums = Invoke(GroupNormSumsOp(), Pack(gradient, x, statistics), {});
  if (backprop.Wants(1)) backprop.Set(1, Sum(sums[1], 0));
  if (backprop.Wants(2)) backprop.Set(2, Sum(sums[0], 0));
  if (!backprop.Wants(0)) return;
  const Shape grouped = {layout.shape[0], groups, layout.shape[1] / groups};
  const NDArray levels = Sum(Reshape(sums[0] * weight, grouped), 2);
  const NDArray slopes = Sum(Reshape(sums[1] * weight, grouped), 2);
  backprop.ChainRule(GroupNormGradientOp(), x, statistics, levels, slopes, weight);
}

void GroupNormOp::RecordedGradient(Backprop& backprop) const {
  const NDArray& x = backprop.Input(0);
  const GroupLayout layout(SpecOf(x), groups);
  const Shape grouped = {x.shape()[0], groups, layout.group_planes, layout.pixels};
  const RecordedNorm norm(Reshape(x, grouped), {2, 3}, epsilon, /*centred=*/true);
  const NDArray gradient = Reshape(backprop.OutputGradient(), grouped);
  const auto of_channels = [&](const NDArray& terms) {
    return Reshape(Sum(terms, {0, 3}), {layout.channels});
  };
  if (backprop.Wants(1)) backprop.Set(1, of_channels(gradient * norm.normal()));
  if (backprop.Wants(2)) backprop.Set(2, of_channels(gradient));
  if (!backprop.Wants(0)) return;
  const NDArray weight = Reshape(backprop.Input(1), {groups, layout.group_planes, 1});
  backprop.Set(0, Reshape(norm.InputGradient(gradient * weight), x.shape()));
}

Specs GroupNormSumsOp::Infer(InputSpecs inputs) const {
  const TensorSpec& x = inputs[kX];
  const TensorSpec planes = TensorSpec::RowMajor(x.dtype, {x.shape[0], x.shape[1]});
  return {planes, planes};
}

size_t GroupNormSumsOp::GpuWorkspaceBytes(InputSpecs inputs, const Target& /*target*/) const {
  return GpuChannelPlan(LayoutOf(inputs[kX], inputs[kStatistics]).PlaneSplit()).WorkspaceBytes();
}

Splits GroupNormSumsOp::SplitsOf(InputSpecs inputs, InputSpecs outputs) const {
  return SplitsOfSamples(inputs, outputs, inputs.size());
}

Specs GroupNormGradientOp::Infer(InputSpecs inputs) const { return {GroupNormSpec(inputs[kX])}; }

Splits GroupNormGradientOp::SplitsOf(InputSpecs inputs, InputSpecs outputs) const {
  return SplitsOfSamples(inputs, outputs, kWeight);
}

}  // namespace internal

NDArray ApplyGroupNorm(const NDArray& x, int64_t groups, const NDArray& weight, const NDArray& bias,
                       double epsilon, const Name& name) {
  return internal::Apply(internal::GroupNormOp(groups, epsilon), name, x, weight, bias);
}

}  // namespace tally
