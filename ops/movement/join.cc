#include "tally/ops/join.h"

#include <algorithm>
#include <utility>

#include "tally/base/heap.h"
#include "tally/base/op_scope.h"
#include "tally/imperative/autograd/backprop.h"
#include "tally/ops/common/shape_rules.h"
#include "tally/ops/movement/join_op.h"
#include "tally/ops/views.h"

namespace tally {
namespace internal {
namespace {

// Makes every check, so that a message names the function that the user called.
JoinOp PlanJoin(const std::vector<NDArray>& arrays, int axis, bool adds_axis) {
  if (arrays.empty()) Reject("there are no arrays, but there must be at least one");
  const Shape& first = arrays.front().shape();
  const int rank = first.rank() + (adds_axis ? 1 : 0);
  if (axis < -rank || axis >= rank) {
    Reject("array 0 is ", first, ", so the result has no axis ", axis);
  }
  const int position = axis < 0 ? axis + rank : axis;

  std::vector<int64_t> starts = {0};
  for (size_t i = 0; i < arrays.size(); ++i) {
    RequireSameType(Specs{SpecOf(arrays.front()), SpecOf(arrays[i])});
    const Shape& shape = arrays[i].shape();
    if (adds_axis && shape != first) {
      Reject("array ", i, " is ", shape, ", but array 0 is ", first, "; they must have one shape");
    }
    if (shape != first &&
        (shape.rank() != rank || ReplaceAxis(shape, position, {first[position]}) != first)) {
      Reject("array ", i, " is ", shape, ", but array 0 is ", first,
             "; they may differ only in axis ", position);
    }
    starts.push_back(starts.back() + (adds_axis ? 1 : shape[position]));
  }
  return {position, adds_axis, std::move(starts)};
}

NDArray JoinArrays(std::string_view function, const std::vector<NDArray>& arrays, int axis,
                   bool adds_axis, const Name& name) {
  return WithHeapErrors([&] {
    const OpScope scope(function, name);
    const JoinOp op = PlanJoin(arrays, axis, adds_axis);
    return std::move(Invoke(op, Arrays(arrays.begin(), arrays.end()), {}).front());
  });
}

}  // namespace

Specs JoinOp::Infer(InputSpecs inputs) const {
  const TensorSpec& first = inputs.front();
  std::vector<int64_t> sizes(first.shape.dims().begin(), first.shape.dims().end());
  if (adds_axis) sizes.insert(sizes.begin() + axis, 0);
  sizes[axis] = starts.back();
  const Shape shape(sizes);
  const auto is_float32 = [](const TensorSpec& input) { return input.dtype == DType::kFloat32; };
  const DType dtype = std::ranges::any_of(inputs, is_float32) ? DType::kFloat32 : first.dtype;
  if (adds_axis || first.IsRowMajor() || !first.IsDense()) {
    return {TensorSpec::RowMajor(dtype, shape)};
  }
  return {TensorSpec{dtype, shape, first.strides}.Compacted()};  // Channels stay last.
}

Splits JoinOp::SplitsOf(InputSpecs inputs, InputSpecs outputs) const {
  Splits splits;
  for (int other = 0; other < outputs[0].shape.rank(); ++other) {
    if (other == axis) continue;
    splits.push_back(
        {std::vector(inputs.size(), adds_axis && other > axis ? other - 1 : other), {other}});
  }
  return splits;
}

TensorSpec JoinOp::PartOf(const TensorSpec& whole, const Shape& shape) const {
  TensorSpec part{whole.dtype, shape, whole.strides};
  if (adds_axis) {
    std::shift_left(part.strides.begin() + axis, part.strides.end(), 1);
    part.strides.back() = 0;
  }
  return part;
}

TensorView JoinOp::Destination(const KernelArgs& args, size_t input) const {
  const TensorView& whole = args.outputs[0];
  const int64_t offset = whole.size() == 0 ? 0 : starts[input] * whole.strides[axis];
  return {PartOf(whole, args.inputs[input].shape),
          whole.As<std::byte>() + offset * SizeOf(whole.dtype)};
}

void JoinOp::Gradient(Backprop& backprop) const {
  const NDArray& gradient = backprop.OutputGradient();
  const TensorSpec& whole = SpecOf(gradient);
  for (int input = 0; input < std::ssize(starts) - 1; ++input) {
    if (!backprop.Wants(input)) continue;
    const TensorSpec part = PartOf(whole, backprop.InputShape(input));
    const int64_t offset = part.size() == 0 ? 0 : starts[input] * whole.strides[axis];
    backprop.Set(input, Alias(gradient, part, offset));
  }
}

void JoinOp::RecordedGradient(Backprop& backprop) const {
  for (int input = 0; input < std::ssize(starts) - 1; ++input) {
    if (!backprop.Wants(input)) continue;
    const NDArray part = Slice(backprop.OutputGradient(), axis, starts[input], starts[input + 1]);
    backprop.Set(input, adds_axis ? Reshape(part, backprop.InputShape(input)) : part);
  }
}

}  // namespace internal

NDArray Concat(const std::vector<NDArray>& arrays, int axis, const Name& name) {
  return internal::JoinArrays("concat", arrays, axis, /*adds_axis=*/false, name);
}

NDArray Stack(const std::vector<NDArray>& arrays, int axis, const Name& name) {
  return internal::JoinArrays("stack", arrays, axis, /*adds_axis=*/true, name);
}

}  // namespace tally
