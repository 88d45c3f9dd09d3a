// Flips, repetitions and triangles.

#include "tally/ops/arrange.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"
#include "tally/base/heap.h"
#include "tally/imperative/autograd/backprop.h"
#include "tally/ops/common/shape_rules.h"
#include "tally/ops/compare.h"
#include "tally/ops/creation.h"
#include "tally/ops/movement/arrange_op.h"
#include "tally/ops/views.h"

namespace tally {
namespace internal {
namespace {

// A view with a new axis, along which `x` comes `count` times.
NDArray RepeatedAlongNewAxis(const NDArray& x, int axis, int64_t count) {
  const NDArray once = Unsqueeze(x, axis);
  return BroadcastTo(once, ReplaceAxis(once.shape(), axis, {count}));
}

// Reshape alone may return a view of `x`.
NDArray ReshapedCopy(const NDArray& x, const Shape& shape) {
  return Reshape(Apply(CopyOp(x.dtype(), CopyOp::Order::kRowMajor), {}, x), shape);
}

NDArray Triangle(const NDArray& x, int64_t diagonal, bool lower, const Name& name) {
  const OpScope scope(lower ? "tril" : "triu", name);
  if (x.shape().rank() < 2) Reject("the input is ", x.shape(), ", but must have two axes or more");
  const int64_t rows = x.shape()[-2];
  const int64_t columns = x.shape()[-1];
  const int64_t first = std::clamp(diagonal, -rows, columns);
  const NDArray edges = Unsqueeze(Arange(x.device(), first, first + rows), 1);
  const NDArray positions = Arange(x.device(), columns);
  return Where(lower ? positions <= edges : positions >= edges, x, 0);
}

}  // namespace

Splits FlipOp::SplitsOf(InputSpecs inputs, InputSpecs /*outputs*/) const {
  Splits splits;
  for (int axis = 0; axis < inputs[0].shape.rank(); ++axis) {
    if (!axes[axis]) splits.push_back({{axis}, {axis}});
  }
  return splits;
}

void FlipOp::Gradient(Backprop& backprop) const { backprop.ChainRule(*this); }

TensorView FlipOp::Backwards(TensorView x) const {
  for (int axis = 0; axis < x.shape.rank() && x.size() > 0; ++axis) {
    if (!axes[axis]) continue;
    x.data = x.As<std::byte>() + (x.shape[axis] - 1) * x.strides[axis] * SizeOf(x.dtype);
    x.strides[axis] = -x.strides[axis];
  }
  return x;
}

}  // namespace internal

NDArray Flip(const NDArray& x, const Axes& axes, const Name& name) {
  const internal::OpScope scope(internal::FlipOp::kName, name);
  return Apply(internal::FlipOp(internal::ResolveAxes(x.shape(), axes)), name, x);
}

NDArray Repeat(const NDArray& x, const std::vector<int64_t>& counts, const Name& name) {
  return internal::WithHeapErrors([&] {
    const internal::OpScope scope("repeat", name);
    if (std::ssize(counts) < x.shape().rank() ||
        std::ranges::any_of(counts, [](int64_t count) { return count < 0; })) {
      internal::Reject("the counts are [", absl::StrJoin(counts, ", "), "], but each axis of ",
                       x.shape(), " needs one, and none may be negative");
    }
    NDArray view = x;
    while (view.shape().rank() < std::ssize(counts)) view = Unsqueeze(view, 0);
    std::vector<int64_t> sizes = internal::ListOf(view.shape());
    for (int axis = view.shape().rank() - 1; axis >= 0; --axis) {
      if (counts[axis] == 1) continue;
      if (view.shape().rank() == Shape::kMaxRank) view = Reshape(view, Shape(sizes));
      view = internal::RepeatedAlongNewAxis(view, axis, counts[axis]);
      sizes[axis] *= counts[axis];
    }
    return internal::ReshapedCopy(view, Shape(sizes));
  });
}

NDArray RepeatInterleave(const NDArray& x, int64_t count, int axis, const Name& name) {
  const internal::OpScope scope("repeat_interleave", name);
  if (count < 0) internal::Reject("the count is ", count, ", but must not be negative");
  const NDArray view = internal::RepeatedAlongNewAxis(x, x.shape().ResolveAxis(axis) + 1, count);
  return internal::ReshapedCopy(view,
                                internal::ReplaceAxis(x.shape(), axis, {x.shape()[axis] * count}));
}

NDArray Tril(const NDArray& x, int64_t diagonal, const Name& name) {
  return internal::Triangle(x, diagonal, /*lower=*/true, name);
}

NDArray Triu(const NDArray& x, int64_t diagonal, const Name& name) {
  return internal::Triangle(x, diagonal, /*lower=*/false, name);
}

}  // namespace tally
