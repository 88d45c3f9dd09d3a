// GroupNorm. x is row-major or has channels last, and a gradient lies as x does. The statistics are
// [batch, groups, 2]: each group's mean, and the reciprocal of its deviation.
#pragma once

#include <cstdint>

#include "tally/backend/convolution.h"
#include "tally/backend/formula.h"
#include "tally/imperative/operator.h"
#include "tally/ops/norm/batch_norm_op.h"

namespace tally::internal {

// A plane is one channel of one sample. Planes and groups are numbered through the whole batch.
struct GroupLayout {
  GroupLayout(const TensorSpec& x, int64_t groups)
      : planes(x.shape[0] * x.shape[1]),
        channels(x.shape[1]),
        pixels(Shape(x.shape.dims().subspan(2)).num_elements()),
        group_planes(channels / groups),
        channels_last(HasChannelsLast(x)) {}

  constexpr int64_t Offset(int64_t plane, int64_t pixel) const {
    if (!channels_last) return plane * pixels + pixel;
    return (plane / channels * pixels + pixel) * channels + plane % channels;
  }
  constexpr int64_t PlaneAt(int64_t offset) const {
    return channels_last ? offset / (pixels * channels) * channels + offset % channels
                         : offset / pixels;
  }
  constexpr int64_t group_size() const { return group_planes * pixels; }

  // How a GPU sums over each group, and over each plane.
  ChannelSplit GroupSplit() const { return {1, planes / group_planes, group_size()}; }
  ChannelSplit PlaneSplit() const {
    return channels_last ? ChannelSplit{pixels, planes, 1} : ChannelSplit{1, planes, pixels};
  }

  int64_t planes;
  int64_t channels;
  int64_t pixels;
  int64_t group_planes;
  bool channels_last;
};

// The operands of GroupNormOp, for either backend.
template <typename T>
struct GroupNormArrays {
  GroupNormArrays(const KernelArgs& args, const GroupLayout& layout, double epsilon)
      : layout(layout),
        epsilon(epsilon),
        x(args.inputs[0].As<T>()),
        weight(args.inputs[1].As<T>()),
        bias(args.inputs[2].As<T>()),
        statistics(args.outputs[1].As<T>()) {}

  // What WriteMoments takes distances from.
  TALLY_FORMULA double Origin(int64_t group) const {
    return x[layout.Offset(group * layout.group_planes, 0)];
  }
  TALLY_FORMULA void Finish(int64_t group, TwoSums<double> sums) const {
    T variance = 0;
    WriteMoments(sums, Origin(group), layout.group_size(), statistics[2 * group], variance);
    statistics[2 * group + 1] = InverseDeviation(variance, epsilon);
  }

  GroupLayout layout;
  double epsilon;
  const T* x;
  const T* weight;
  const T* bias;
  T* statistics;
};

// Takes x, the weight and the bias. The second output is the statistics.
struct GroupNormOp final : Op<GroupNormOp> {
  static constexpr std::string_view kName = "group_norm";

  GroupNormOp(int64_t groups, double epsilon) : groups(groups), epsilon(epsilon) {}

  Specs Infer(InputSpecs inputs) const override;
  InputKind KindOf(int input, const TensorSpec& /*spec*/) const override {
    return input == 0 ? InputKind::kValue : InputKind::kExact;
  }
  bool KeepsFloat32(int output) const override { return output == 1; }
  size_t CpuWorkspaceBytes(InputSpecs inputs) const override;
  size_t GpuWorkspaceBytes(InputSpecs inputs, const Target& target) const override;
  bool AcceptsLayout(int input, const TensorSpec& spec) const override {
    return spec.IsRowMajor() || (input == 0 && HasChannelsLast(spec));
  }
  bool MayOverwrite(int input) const override { return input == 0; }
  Splits SplitsOf(InputSpecs inputs, InputSpecs outputs) const override;
  void Save(Saver& saver) const override;
  void Gradient(Backprop& backprop) const override;
  void RecordedGradient(Backprop& backprop) const override;
  Attributes attributes() const override { return {{"groups", groups}, {"epsilon", epsilon}}; }
  void Run(const CpuCall& call) const;
  void Run(const CudaCall& call) const;

  int64_t groups;
  double epsilon;
};

// What the two passes of the gradient share: their first inputs.
struct GroupNormBackwardOp : Operator {
  enum Input { kGradient, kX, kStatistics };

  static GroupLayout LayoutOf(const TensorSpec& x, const TensorSpec& statistics) {
    return {x, statistics.shape[1]};
  }
  bool AcceptsLayout(int input, const TensorSpec& spec) const final {
    return spec.IsRowMajor() || (input <= kX && HasChannelsLast(spec));
  }
};

// Gives two arrays of [batch, channels]: the sums over each plane of the gradient, and of its
// product with the normalized x.
struct GroupNormSumsOp final : Op<GroupNormSumsOp, GroupNormBackwardOp> {
  static constexpr std::string_view kName = "group_norm_sums";

  Specs Infer(InputSpecs inputs) const override;
  bool KeepsFloat32(int /*output*/) const override { return true; }
  size_t GpuWorkspaceBytes(InputSpecs inputs, const Target& target) const override;
  Splits SplitsOf(InputSpecs inputs, InputSpecs outputs) const override;
  void Run(const CpuCall& call) const;
  void Run(const CudaCall& call) const;
};

// Gives the gradient of x. Its further inputs are each group's sums of the weighted gradient and of
// its product with the normalized x, as [batch, groups], and the weight.
struct GroupNormGradientOp final : Op<GroupNormGradientOp, GroupNormBackwardOp> {
  static constexpr std::string_view kName = "group_norm_gradient";
  static constexpr int kLevels = 3;
  static constexpr int kSlopes = 4;
  static constexpr int kWeight = 5;

  Specs Infer(InputSpecs inputs) const override;
  bool MayOverwrite(int input) const override { return input == kGradient; }
  Splits SplitsOf(InputSpecs inputs, InputSpecs outputs) const override;
  void Run(const CpuCall& call) const;
  void Run(const CudaCall& call) const;
};

// The operands of GroupNormGradientOp, for either backend.
template <typename T>
struct GroupNormGradientArrays {
  using Pass = GroupNormGradientOp;

  // The gradient of x in one plane: the weighted gradient, less its least-squares line in x.
  struct Rule {
    TALLY_FORMULA T operator()(T g, T v) const { return g * factor - level - (v - mean) * slope; }

    T factor, level, mean, slope;
  };

  explicit GroupNormGradientArrays(const KernelArgs& args)
      : layout(args.inputs[Pass::kX], args.inputs[Pass::kStatistics].shape[1]),
        gradient(args.inputs[Pass::kGradient].As<T>()),
        x(args.inputs[Pass::kX].As<T>()),
        statistics(args.inputs[Pass::kStatistics].As<T>()),
        levels(args.inputs[Pass::kLevels].As<T>()),
        slopes(args.inputs[Pass::kSlopes].As<T>()),
        weight(args.inputs[Pass::kWeight].As<T>()) {}

  TALLY_FORMULA Rule RuleOf(int64_t plane) const {
    const int64_t group = plane / layout.group_planes;
    const T scale = statistics[2 * group + 1];
    const T share = scale / static_cast<T>(layout.group_size());
    return {weight[plane % layout.channels] * scale, levels[group] * share, statistics[2 * group],
            slopes[group] * share * scale};
  }

  GroupLayout layout;
  const T* gradient;
  const T* x;
  const T* statistics;
  const T* levels;
  const T* slopes;
  const T* weight;
};

}  // namespace tally::internal
