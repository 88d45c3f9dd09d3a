#include "tally/ops/common/broadcast.h"

#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>
#include <utility>
#include <vector>

#include "tally/base/heap.h"
#include "tally/base/op_scope.h"
#include "tally/imperative/autograd/backprop.h"
#include "tally/imperative/builtin/basic_ops.h"
#include "tally/ops/reduce/reduce_op.h"
#include "tally/ops/views.h"

namespace tally::internal {
namespace {

struct BroadcastRule final : GradientRule {
  static constexpr std::string_view kName = "broadcast";

  std::string_view name() const override { return kName; }
  void Gradient(Backprop& backprop) const override {
    SetSummed(backprop, 0, std::move(backprop.OutputGradient()));
  }
  void RecordedGradient(Backprop& backprop) const override { Gradient(backprop); }
};

// The size of the axis that is `back` from the end; 1 where `shape` is too short to have it.
int64_t SizeFromEnd(const Shape& shape, int back) {
  return back <= shape.rank() ? shape[-back] : 1;
}

// As in PyTorch, a float32 scalar does not promote the bfloat16 arrays beside it.
void NarrowScalars(std::span<NDArray> operands) {
  const auto has_array_of = [&](DType dtype) {
    return std::ranges::any_of(
        operands, [&](const NDArray& x) { return x.dtype() == dtype && x.shape().rank() > 0; });
  };
  if (!has_array_of(DType::kBFloat16) || has_array_of(DType::kFloat32)) return;
  for (NDArray& x : operands) {
    if (x.dtype() == DType::kFloat32) x = Apply(CopyOp(DType::kBFloat16), {}, x);
  }
}

}  // namespace

Shape BroadcastShapes(const Shape& a, const Shape& b) {
  const int rank = std::max(a.rank(), b.rank());
  std::array<int64_t, Shape::kMaxRank> sizes{};
  for (int back = 1; back <= rank; ++back) {
    const int64_t left = SizeFromEnd(a, back);
    const int64_t right = SizeFromEnd(b, back);
    if (left != right && left != 1 && right != 1) {
      Reject("shapes ", a, " and ", b, " cannot be broadcast: sizes ", left, " and ", right,
             " differ, and neither is 1");
    }
    sizes[rank - back] = left == 1 ? right : left;
  }
  return Shape(std::span(sizes).first(rank));
}

NDArray BroadcastOperand(NDArray x, const Shape& shape, const Name& name) {
  const TensorSpec& from = SpecOf(x);
  if (from.shape == shape) return x;
  TensorSpec spec{.dtype = from.dtype, .shape = shape};
  for (int back = 1; back <= from.shape.rank(); ++back) {
    if (from.shape[-back] == 1) continue;
    spec.strides[shape.rank() - back] = from.strides[from.shape.rank() - back];
  }
  NDArray view = MakeView(MakeRecycled<BroadcastRule>(), x, spec, 0, name);
  StateOf(view).name = StateOf(x).name;  // Messages must use the name that the user knows.
  return view;
}

void BroadcastTogether(const Operator& op, std::span<NDArray> operands, const Name& name) {
  const auto fits = [&](const NDArray& operand) {
    return operand.defined() && SpecOf(operand).shape == SpecOf(operands.front()).shape;
  };
  if (operands.front().defined() && std::ranges::all_of(operands.subspan(1), fits)) return;
  Shape shape;
  {
    const OpScope scope(op.name(), name);  // The views have labels of their own.
    shape = operands.front().shape();
    for (const NDArray& operand : operands) {
      if (operand.shape() != shape) shape = BroadcastShapes(shape, operand.shape());
    }
    NarrowScalars(operands);
  }
  for (NDArray& operand : operands) operand = BroadcastOperand(std::move(operand), shape, name);
}

NDArray ApplyBroadcast(const Operator& op, Arrays operands, const Name& name) {
  BroadcastTogether(op, operands, name);
  return std::move(Invoke(op, std::move(operands), name).front());
}

NDArray ScalarLike(const NDArray& x, double number, std::string_view op, const Name& name) {
  const OpScope scope(op, name);
  RequireRepresentable(number, x.dtype());
  // The lowest float32 is a usual mask, and would be rounded to an infinity.
  constexpr double kLargestBFloat16 = 0x1.FEp127;
  if (x.dtype() == DType::kBFloat16 && std::abs(number) <= FLT_MAX) {
    number = std::clamp(number, -kLargestBFloat16, kLargestBFloat16);
  }
  return Filled(*StateOf(x).device, TensorSpec::RowMajor(x.dtype(), {}), number, {});
}

NDArray InLayout(NDArray x, const TensorSpec& layout) {
  if (SpecOf(x).SameLayout(layout)) return x;
  return WithHeapErrors([&] {
    const auto order = AxesInMemoryOrder(layout);
    const std::vector<int> axes(order.begin(), order.begin() + layout.shape.rank());
    std::vector<int> inverse(axes.size());
    for (size_t i = 0; i < axes.size(); ++i) inverse[axes[i]] = static_cast<int>(i);
    return Permute(Apply(CopyOp(x.dtype(), CopyOp::Order::kRowMajor), {}, Permute(x, axes)),
                   inverse);
  });
}

}  // namespace tally::internal

tally::NDArray tally::BroadcastTo(NDArray x, const Shape& shape, const Name& name) {
  const internal::OpScope scope(internal::BroadcastRule::kName, name);
  const Shape& from = x.shape();
  const int added = shape.rank() - from.rank();
  std::array<int64_t, Shape::kMaxRank> sizes{};
  bool fits = added >= 0;
  for (int axis = 0; fits && axis < shape.rank(); ++axis) {
    const int64_t own = axis < added ? 1 : from[axis - added];
    sizes[axis] = shape[axis] == -1 && axis >= added ? own : shape[axis];
    fits = sizes[axis] >= 0 && (own == 1 || own == sizes[axis]);
  }
  if (!fits) {
    internal::Reject("shape ", from, " cannot be broadcast to ", shape,
                     ": only a size of 1 can grow, and new axes go in front");
  }
  const auto resolved = Shape(std::span(sizes).first(shape.rank()));
  if (resolved == from) return x;
  NDArray view = internal::BroadcastOperand(std::move(x), resolved, name);
  if (!name.text().empty()) internal::StateOf(view).name = scope.label().name;
  return view;
}
