#include <algorithm>
#include <utility>

#include "tally/base/heap.h"
#include "tally/imperative/autograd/backprop.h"
#include "tally/ops/arrange.h"
#include "tally/ops/common/shape_rules.h"
#include "tally/ops/common/splits.h"
#include "tally/ops/join.h"
#include "tally/ops/movement/arrange_op.h"
#include "tally/ops/views.h"

namespace tally {
namespace internal {
namespace {

// What Pad does along one axis: it keeps [begin, end), and adds elements on each side.
struct Margins {
  int axis;
  int64_t begin;
  int64_t end;
  int64_t before;
  int64_t after;
};

Margins MarginsOf(const Shape& shape, int axis, int64_t before, int64_t after, PadMode mode) {
  const int64_t size = shape[axis];
  const auto refuse = [&](const auto&... reason) {
    Reject("axis ", axis, " of shape ", shape, " cannot be padded by ", before, " and ", after,
           ": ", reason...);
  };
  const int64_t begin = -std::clamp<int64_t>(before, -size - 1, 0);
  const int64_t end = size + std::clamp<int64_t>(after, -size - 1, 0);
  if (begin > end) refuse("that crops more than it has");
  int64_t most = int64_t{1} << 60;  // More than a shape allows, but far from an overflow.
  if (mode == PadMode::kReflect) most = std::max<int64_t>(size - 1, 0);
  if (mode == PadMode::kCircular) most = end - begin;
  if (mode == PadMode::kReplicate && size == 0) most = 0;
  if (std::max(before, after) > most) refuse("this mode adds at most ", most, " to a side");
  return {axis, begin, end, std::max<int64_t>(before, 0), std::max<int64_t>(after, 0)};
}

NDArray PadWithValue(NDArray x, const std::vector<Margins>& margins, double value) {
  std::vector<int64_t> sizes = ListOf(x.shape());
  for (const auto& [axis, begin, end, before, after] : margins) {
    if (end - begin != sizes[axis]) x = Slice(x, axis, begin, end);
    sizes[axis] = before + (end - begin) + after;
  }
  PadOp op(Shape(sizes), value);
  for (const Margins& along : margins) op.begins[along.axis] = along.before;
  return Apply(op, {}, std::move(x));
}

// As in PyTorch, a circle is made of what the crop leaves, while a mirror shows all of `x`.
NDArray PadFromItself(const NDArray& x, const Margins& margins, PadMode mode) {
  const int axis = margins.axis;
  const int64_t size = x.shape()[axis];
  const auto side = [&](int64_t count, bool is_first) {
    const auto run = [&](int64_t begin) { return Slice(x, axis, begin, begin + count); };
    if (mode == PadMode::kCircular) return run(is_first ? margins.end - count : margins.begin);
    if (mode == PadMode::kReflect) return Flip(run(is_first ? 1 : size - 1 - count), axis);
    const int64_t edge = is_first ? 0 : size - 1;
    return BroadcastTo(Slice(x, axis, edge, edge + 1), ReplaceAxis(x.shape(), axis, {count}));
  };
  std::vector<NDArray> parts;
  if (margins.before > 0) parts.push_back(side(margins.before, /*is_first=*/true));
  parts.push_back(Slice(x, axis, margins.begin, margins.end));
  if (margins.after > 0) parts.push_back(side(margins.after, /*is_first=*/false));
  return Concat(parts, axis);
}

}  // namespace

Specs PadOp::Infer(InputSpecs inputs) const {
  const TensorSpec& x = inputs[0];
  RequireRepresentable(value, x.dtype);
  if (x.IsRowMajor() || !x.IsDense()) return {TensorSpec::RowMajor(x.dtype, shape)};
  return {TensorSpec{x.dtype, shape, x.strides}.Compacted()};  // Channels stay last.
}

Splits PadOp::SplitsOf(InputSpecs inputs, InputSpecs /*outputs*/) const {
  Splits splits;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (inputs[0].shape[axis] == shape[axis]) splits.push_back({{axis}, {axis}});
  }
  return splits;
}

std::shared_ptr<const Operator> PadOp::ForPart(const CallPart& part) const {
  auto op = std::make_shared<PadOp>(*this);
  op->shape = ResultShapeOf(part);
  return op;
}

void PadOp::Gradient(Backprop& backprop) const {
  const Shape sizes = backprop.InputShape(0);
  NDArray part = std::move(backprop.OutputGradient());
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (sizes[axis] == shape[axis]) continue;
    part = StridedSlice(part, axis,
                        {begins[axis], begins[axis] + sizes[axis] * steps[axis], steps[axis]});
  }
  backprop.Set(0, std::move(part));
}

TensorView PadOp::Destination(const KernelArgs& args) const {
  TensorView slice = args.outputs[0];
  slice.shape = args.inputs[0].shape;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    slice.data = slice.As<std::byte>() + begins[axis] * slice.strides[axis] * SizeOf(slice.dtype);
    slice.strides[axis] *= steps[axis];
  }
  return slice;
}

}  // namespace internal

NDArray Pad(const NDArray& x, const std::vector<int64_t>& amounts, const PadOptions& options,
            const Name& name) {
  return internal::WithHeapErrors([&] {
    const internal::OpScope scope(internal::PadOp::kName, name);
    const int rank = x.shape().rank();
    if (amounts.size() % 2 != 0 || std::ssize(amounts) / 2 > rank) {
      internal::Reject("there are ", amounts.size(), " amounts, but there must be two for each of ",
                       "some last axes of shape ", x.shape());
    }
    if (options.mode != PadMode::kConstant && options.value != 0) {
      internal::Reject("the value is ", options.value, ", but only PadMode::kConstant takes one");
    }
    std::vector<internal::Margins> margins;
    int axis = rank - 1;
    for (size_t i = 0; i < amounts.size(); i += 2, --axis) {
      if (amounts[i] == 0 && amounts[i + 1] == 0) continue;
      margins.push_back(
          internal::MarginsOf(x.shape(), axis, amounts[i], amounts[i + 1], options.mode));
    }
    if (options.mode == PadMode::kConstant || margins.empty()) {
      return PadWithValue(x, margins, options.value);
    }
    NDArray result = x;
    for (const internal::Margins& along : margins) {
      result = PadFromItself(result, along, options.mode);
    }
    return result;
  });
}

}  // namespace tally
