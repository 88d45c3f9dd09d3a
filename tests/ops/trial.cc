#include "tests/ops/trial.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <random>

#include "tally/imperative/autograd/tape.h"

namespace tally::testing {
namespace {

using internal::IsFloating;
using internal::TensorSpec;

constexpr double kGrid = 0x1p-10;

Tensor DrawTensor(const Input& input, DType dtype, int64_t n, std::minstd_rand& random) {
  Index sizes(input.shape.dims().begin(), input.shape.dims().end());
  std::ranges::replace(sizes, kN, n);
  Tensor tensor{Shape(sizes)};
  tensor.values.resize(tensor.shape.num_elements());
  const double unit = IsFloating(dtype) ? kGrid : 1;
  const auto choices = static_cast<uint64_t>((input.high - input.low) / unit);
  size_t position = 0;
  for (double& value : tensor.values) {
    if (!input.values.empty()) {
      value = input.values[position++ % input.values.size()];
    } else if (IsFloating(dtype)) {
      value = input.low + (static_cast<double>(random() % choices) + 0.5) * kGrid;
    } else {
      value = input.low + static_cast<double>(random() % (choices + 1));
      if (dtype == DType::kUInt8) value = std::abs(value);
      if (dtype == DType::kBool) value = value > 0 ? 1 : 0;
    }
  }
  return tensor;
}

TensorSpec SpecIn(Layout layout, DType dtype, const Shape& shape) {
  TensorSpec spec = TensorSpec::RowMajor(dtype, shape);
  int64_t column_stride = 1;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (layout == Layout::kColumnMajor) spec.strides[axis] = column_stride;
    if (layout == Layout::kGapped) spec.strides[axis] *= 2;
    if (layout == Layout::kRepeated) spec.strides[axis] = 0;
    column_stride *= std::max<int64_t>(shape[axis], 1);
  }
  return spec;
}

// Arranges the values on the host, so that no operator has a part in its own test.
NDArray ToDevice(const Device& device, const Tensor& tensor, DType dtype, Layout layout) {
  const TensorSpec spec = SpecIn(layout, dtype, tensor.shape);
  const int64_t offset = layout == Layout::kGapped ? 1 : 0;
  const auto size = static_cast<int64_t>(spec.ExtentBytes() / internal::SizeOf(dtype)) + offset;
  return internal::VisitDType(dtype, [&]<typename T>() {
    const auto memory = std::make_unique<T[]>(size);
    if (layout == Layout::kRowMajor) {
      std::ranges::transform(tensor.values, memory.get(),
                             [](double v) { return static_cast<T>(v); });
      return internal::FromHost(device, dtype, memory.get(), size, tensor.shape, {});
    }
    ForEachIndex(tensor.shape, [&](const Index& index) {
      int64_t at = offset;
      for (size_t axis = 0; axis < index.size(); ++axis) at += index[axis] * spec.strides[axis];
      memory[at] = static_cast<T>(tensor.At(index));
    });
    return internal::Alias(internal::FromHost(device, dtype, memory.get(), size, {size}, {}), spec,
                           offset);
  });
}

// A dry run has only the shape.
Tensor ToHost(const NDArray& array) {
  if (internal::StateOf(array).device->runtime.options.dry_run) return {array.shape(), {}};
  return {array.shape(), array.ToVector<double>()};
}

Tensor HeadGradient(const Shape& shape, Layout layout) {
  Input input{shape};
  if (layout == Layout::kRepeated) input.values = {1.5};
  std::minstd_rand random(2);
  return DrawTensor(input, DType::kFloat32, 0, random);
}

void CollectRules(const internal::TapeNode* node, std::set<std::string>& rules) {
  if (node == nullptr || !node->rule) return;
  rules.emplace(node->rule->name());
  for (const internal::TapeLink& input : node->inputs) CollectRules(input.node.get(), rules);
}

}  // namespace

HostValues Draw(const std::vector<Input>& inputs, DType dtype, int64_t n) {
  std::minstd_rand random(1);
  HostValues values{n};
  for (const Input& input : inputs) {
    values.tensors.push_back(DrawTensor(input, input.dtype.value_or(dtype), n, random));
  }
  return values;
}

Arguments Upload(const Device& device, const std::vector<Input>& inputs, const HostValues& values,
                 const Trial& trial) {
  Arguments arguments{device, values.n};
  for (size_t i = 0; i < inputs.size(); ++i) {
    arguments.arrays.push_back(ToDevice(device, values.tensors[i],
                                        inputs[i].dtype.value_or(trial.dtype),
                                        trial.layouts[i % trial.layouts.size()]));
  }
  return arguments;
}

Trial FullTrial(const Case& row, DType dtype) {
  Trial trial{.dtype = dtype};
  for (size_t i = 0; i < row.inputs.size(); ++i) {
    if (row.differentiable && IsFloating(row.inputs[i].dtype.value_or(dtype))) {
      trial.wanted.push_back(static_cast<int>(i));
    }
  }
  return trial;
}

Outcome Run(const Device& device, const Case& row, const HostValues& values, const Trial& trial) {
  internal::StateOf(device).runtime.random.Seed(3);
  Arguments leaves = Upload(device, row.inputs, values, trial);
  const Record record;
  for (const int input : trial.wanted) leaves.arrays[input].AttachGrad();
  const auto call = [&](std::span<const NDArray> inputs) {
    Arguments operands{device, values.n, {inputs.begin(), inputs.end()}};
    if (!trial.chained) return row.call(operands);
    for (const int input : trial.wanted) operands.arrays[input] = inputs[input] * 1;
    return row.call(operands) * 1;
  };
  const NDArray result = trial.captured ? Capture(call)(leaves.arrays) : call(leaves.arrays);
  Outcome outcome{result.dtype(), ToHost(result)};
  if (trial.wanted.empty()) return outcome;

  CollectRules(internal::NodeOf(result), outcome.rules);
  outcome.head = HeadGradient(result.shape(), trial.head_layout);
  result.Backward(ToDevice(device, outcome.head, result.dtype(), trial.head_layout));
  for (const int input : trial.wanted) outcome.gradients.push_back(ToHost(leaves[input].grad()));
  return outcome;
}

}  // namespace tally::testing
