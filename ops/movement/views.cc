#include "tally/ops/views.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/str_join.h"
#include "tally/base/op_scope.h"
#include "tally/imperative/autograd/backprop.h"
#include "tally/imperative/builtin/basic_ops.h"
#include "tally/ops/common/broadcast.h"
#include "tally/ops/common/shape_rules.h"
#include "tally/ops/join.h"

namespace tally {
namespace internal {
namespace {

using ViewSizes = SmallVector<int64_t, Shape::kMaxRank>;

struct ReshapeRule final : GradientRule {
  static constexpr std::string_view kName = "reshape";

  std::string_view name() const override { return kName; }
  void Gradient(Backprop& backprop) const override {
    backprop.Set(0, Reshape(std::exchange(backprop.OutputGradient(), {}), backprop.InputShape(0)));
  }
  void RecordedGradient(Backprop& backprop) const override { Gradient(backprop); }
};

// An order of all possible axes, in which those past an array's rank keep their places.
using Permutation = std::array<int, Shape::kMaxRank>;

constexpr Permutation kSameOrder = {0, 1, 2, 3, 4, 5, 6, 7};
static_assert(kSameOrder.back() == Shape::kMaxRank - 1);

NDArray PermutedView(const NDArray& x, const Permutation& order, const Name& name);

struct PermuteRule final : GradientRule {
  static constexpr std::string_view kName = "transpose";

  explicit PermuteRule(const Permutation& order) : order(order) {}

  std::string_view name() const override { return kName; }
  void Gradient(Backprop& backprop) const override {
    Permutation inverse{};
    for (const int axis : kSameOrder) inverse[order[axis]] = axis;
    backprop.Set(0, PermutedView(std::exchange(backprop.OutputGradient(), {}), inverse, {}));
  }
  void RecordedGradient(Backprop& backprop) const override { Gradient(backprop); }

  Permutation order;
};

struct SliceRule final : GradientRule {
  static constexpr std::string_view kName = "slice";

  SliceRule(int axis, int64_t begin, int64_t end) : axis(axis), begin(begin), end(end) {}

  std::string_view name() const override { return kName; }
  void Gradient(Backprop& backprop) const override {
    const NDArray& part = backprop.OutputGradient();
    // It adds in place, so the gradients of all slices together cost one pass over the array.
    const NDArray sum = Slice(backprop.OpenSum(0, *StateOf(part).device), axis, begin, end);
    Invoke(AddOp(), Pack(sum, part), {}, {.targets = {&sum, 1}});
  }
  void RecordedGradient(Backprop& backprop) const override {
    const NDArray& part = backprop.OutputGradient();
    const NDArray zero = ScalarLike(part, 0, kName, {});
    const auto zeros = [&](int64_t length) {
      return BroadcastTo(zero, ReplaceAxis(part.shape(), axis, {length}), {});
    };
    backprop.Set(0, Concat({zeros(begin), part, zeros(backprop.InputShape(0)[axis] - end)}, axis));
  }

  int axis;
  int64_t begin;
  int64_t end;
};

Shape ResolveSizes(const Shape& from, const Shape& to) {
  ViewSizes sizes(to.dims().begin(), to.dims().end());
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

NDArray PermutedView(const NDArray& x, const Permutation& order, const Name& name) {
  const TensorSpec& from = SpecOf(x);
  ViewSizes sizes;
  Strides strides{};
  for (int axis = 0; axis < from.shape.rank(); ++axis) {
    sizes.push_back(from.shape[order[axis]]);
    strides[axis] = from.strides[order[axis]];
  }
  return MakeView(MakeRecycled<PermuteRule>(order), x, {from.dtype, Shape(sizes), strides}, 0,
                  name);
}

}  // namespace
}  // namespace internal

using internal::MakeRecycled;
using internal::MakeView;
using internal::Reject;
using internal::TensorSpec;

NDArray Reshape(const NDArray& x, const Shape& shape, const Name& name) {
  using internal::CopyOp;
  using internal::ReshapeRule;
  const internal::OpScope scope(ReshapeRule::kName, name);
  const auto spec = TensorSpec::RowMajor(x.dtype(), internal::ResolveSizes(x.shape(), shape));
  NDArray base = x;
  if (!internal::SpecOf(x).IsRowMajor()) {
    base = Apply(CopyOp(x.dtype(), CopyOp::Order::kRowMajor), name, x);
  }
  return MakeView(MakeRecycled<ReshapeRule>(), base, spec, 0, name);
}

NDArray Transpose(const NDArray& x, const Name& name) { return Transpose(x, -2, -1, name); }

NDArray Transpose(const NDArray& x, int axis, int other_axis, const Name& name) {
  const Shape& shape = x.shape();
  internal::Permutation order = internal::kSameOrder;
  const internal::OpScope scope(internal::PermuteRule::kName, name);
  std::swap(order[shape.ResolveAxis(axis)], order[shape.ResolveAxis(other_axis)]);
  return internal::PermutedView(x, order, name);
}

NDArray Permute(const NDArray& x, const std::vector<int>& axes, const Name& name) {
  internal::Permutation order = internal::kSameOrder;
  const internal::OpScope scope(internal::PermuteRule::kName, name);
  const Shape& shape = x.shape();
  for (int i = 0; i < std::min<int64_t>(std::ssize(axes), shape.rank()); ++i)
    order[i] = shape.ResolveAxis(axes[i]);
  if (std::ssize(axes) != shape.rank() ||
      !std::ranges::is_permutation(order, internal::kSameOrder)) {
    Reject("axes [", absl::StrJoin(axes, ", "), "] must list each axis of ", shape, " once");
  }
  return internal::PermutedView(x, order, name);
}

NDArray Slice(const NDArray& x, int axis, int64_t begin, int64_t end, const Name& name) {
  const internal::OpScope scope(internal::SliceRule::kName, name);
  const int64_t size = x.shape()[axis];
  const int64_t first = begin < 0 ? begin + size : begin;
  const int64_t last = end < 0 ? end + size : end;
  if (first < 0 || first > last || last > size) {
    Reject("[", begin, ", ", end, ") is no range of axis ", axis, " of shape ", x.shape());
  }
  const auto rule = MakeRecycled<internal::SliceRule>(x.shape().ResolveAxis(axis), first, last);
  TensorSpec spec = internal::SpecOf(x);
  internal::ViewSizes sizes(spec.shape.dims().begin(), spec.shape.dims().end());
  sizes[rule->axis] = rule->end - rule->begin;
  spec.shape = Shape(sizes);
  return MakeView(rule, x, spec, rule->begin * spec.strides[rule->axis], name);
}

}  // namespace tally
