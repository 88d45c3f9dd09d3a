#include "tally/ops/views.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/strings/str_join.h"
#include "tally/imperative/backprop.h"
#include "tally/imperative/basic_ops.h"

namespace tally {
namespace internal {
namespace {

struct ReshapeRule final : GradientRule {
  static constexpr std::string_view kName = "reshape";

  std::string_view name() const override { return kName; }
  void Gradient(Backprop& backprop) const override {
    backprop.Set(0, Reshape(std::exchange(backprop.OutputGradient(), {}), backprop.InputShape(0)));
  }
};

struct PermuteRule final : GradientRule {
  static constexpr std::string_view kName = "transpose";

  explicit PermuteRule(std::vector<int> axes) : axes(std::move(axes)) {}

  std::string_view name() const override { return kName; }
  void Gradient(Backprop& backprop) const override {
    std::vector<int> inverse(axes.size());
    for (size_t i = 0; i < axes.size(); ++i) inverse[axes[i]] = static_cast<int>(i);
    backprop.Set(0, Permute(std::exchange(backprop.OutputGradient(), {}), inverse));
  }

  std::vector<int> axes;
};

struct SliceRule final : GradientRule {
  static constexpr std::string_view kName = "slice";

  SliceRule(int axis, int64_t begin, int64_t end) : axis(axis), begin(begin), end(end) {}

  std::string_view name() const override { return kName; }
  void Gradient(Backprop& backprop) const override {
    const NDArray& part = backprop.OutputGradient();
    NDArray whole = Filled(*StateOf(part).device,
                           TensorSpec::RowMajor(part.dtype(), backprop.InputShape(0)), 0, {});
    Slice(whole, axis, begin, end).CopyFrom(part);
    backprop.Set(0, std::move(whole));
  }

  int axis;
  int64_t begin;
  int64_t end;
};

Shape ResolveSizes(const Shape& from, const Shape& to) {
  std::vector<int64_t> sizes(to.dims().begin(), to.dims().end());
  const auto unknowns = std::ranges::count(sizes, -1);
  if (unknowns > 1) Reject("shape ", to, " has more than one size of -1");
  if (unknowns == 1) {
    const int64_t known = -to.num_elements();
    if (known == 0) Reject("the -1 in shape ", to, " could stand for any size");
    *std::ranges::find(sizes, -1) = from.num_elements() / known;
  }
  const Shape resolved(sizes);
  if (resolved.num_elements() != from.num_elements()) {
    Reject("the ", from.num_elements(), " elements of shape ", from, " do not fill shape ", to);
  }
  return resolved;
}

TensorSpec Permuted(const TensorSpec& spec, std::span<const int> axes) {
  TensorSpec result{.dtype = spec.dtype};
  std::vector<int64_t> sizes;
  for (const int axis : axes) {
    result.strides[sizes.size()] = spec.strides[axis];
    sizes.push_back(spec.shape[axis]);
  }
  result.shape = Shape(sizes);
  return result;
}

std::vector<int> AllAxes(const Shape& shape) {
  std::vector<int> axes(shape.rank());
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

}  // namespace
}  // namespace internal

using internal::Attributed;
using internal::MakeView;
using internal::Reject;
using internal::TensorSpec;

NDArray Reshape(const NDArray& x, const Shape& shape, const Name& name) {
  using internal::CopyOp;
  using internal::ReshapeRule;
  const TensorSpec spec = Attributed(name, ReshapeRule::kName, [&] {
    return TensorSpec::RowMajor(x.dtype(), internal::ResolveSizes(x.shape(), shape));
  });
  NDArray base = x;
  if (!internal::SpecOf(x).IsRowMajor()) {
    const internal::LabelGuard guard(internal::LabelFor(ReshapeRule::kName, name));
    base = Apply(CopyOp(x.dtype(), CopyOp::Order::kRowMajor), name, x);
  }
  return MakeView(std::make_shared<ReshapeRule>(), base, spec, 0, name);
}

NDArray Transpose(const NDArray& x, const Name& name) { return Transpose(x, -2, -1, name); }

NDArray Transpose(const NDArray& x, int axis, int other_axis, const Name& name) {
  std::vector<int> axes = internal::AllAxes(x.shape());
  Attributed(name, internal::PermuteRule::kName, [&] {
    std::swap(axes[x.shape().ResolveAxis(axis)], axes[x.shape().ResolveAxis(other_axis)]);
  });
  return Permute(x, axes, name);
}

NDArray Permute(const NDArray& x, const std::vector<int>& axes, const Name& name) {
  std::vector<int> resolved = axes;
  Attributed(name, internal::PermuteRule::kName, [&] {
    for (int& axis : resolved) axis = x.shape().ResolveAxis(axis);
    if (!std::ranges::is_permutation(resolved, internal::AllAxes(x.shape()))) {
      Reject("axes [", absl::StrJoin(axes, ", "), "] must list each axis of ", x.shape(), " once");
    }
  });
  const TensorSpec spec = internal::Permuted(internal::SpecOf(x), resolved);
  return MakeView(std::make_shared<internal::PermuteRule>(std::move(resolved)), x, spec, 0, name);
}

NDArray Slice(const NDArray& x, int axis, int64_t begin, int64_t end, const Name& name) {
  const auto rule = Attributed(name, internal::SliceRule::kName, [&] {
    const int64_t size = x.shape()[axis];
    const int64_t first = begin < 0 ? begin + size : begin;
    const int64_t last = end < 0 ? end + size : end;
    if (first < 0 || first > last || last > size) {
      Reject("[", begin, ", ", end, ") is no range of axis ", axis, " of shape ", x.shape());
    }
    return std::make_shared<internal::SliceRule>(x.shape().ResolveAxis(axis), first, last);
  });
  TensorSpec spec = internal::SpecOf(x);
  std::vector<int64_t> sizes(spec.shape.dims().begin(), spec.shape.dims().end());
  sizes[rule->axis] = rule->end - rule->begin;
  spec.shape = Shape(sizes);
  return MakeView(rule, x, spec, rule->begin * spec.strides[rule->axis], name);
}

}  // namespace tally
