#include "tally/backend/loop_nest.h"

namespace tally::internal {

LoopNest::LoopNest(const TensorSpec& output, std::span<const TensorView> inputs) {
  const int operands = 1 + static_cast<int>(inputs.size());
  const auto stride = [&](int operand, int axis) {
    return operand == 0 ? output.strides[axis] : inputs[operand - 1].strides[axis];
  };
  const auto continues = [&](int loop, int axis) {
    for (int operand = 0; operand < operands; ++operand) {
      if (stride(operand, axis) != sizes[loop] * strides[operand][loop]) return false;
    }
    return true;
  };

  const auto axes = AxesInMemoryOrder(output);
  for (int i = output.shape.rank() - 1; i >= 0; --i) {
    const int axis = axes[i];
    if (output.shape[axis] == 1) continue;
    if (depth > 0 && continues(depth - 1, axis)) {
      sizes[depth - 1] *= output.shape[axis];
      continue;
    }
    for (int operand = 0; operand < operands; ++operand) {
      strides[operand][depth] = stride(operand, axis);
    }
    sizes[depth++] = output.shape[axis];
  }
  if (depth == 0) {
    for (Strides& steps : strides) steps[0] = 1;
    sizes[depth++] = 1;
  }
}

bool LoopNest::IsContiguous(int operand) const {
  int64_t expected = 1;
  for (int loop = 0; loop < depth; ++loop) {
    if (strides[operand][loop] != expected) return false;
    expected *= sizes[loop];
  }
  return true;
}

LoopOperands OperandsOf(const TensorView& output, std::span<const TensorView> inputs) {
  LoopOperands operands{{{output.data, output.dtype}}};
  for (size_t i = 0; i < inputs.size(); ++i) operands[1 + i] = {inputs[i].data, inputs[i].dtype};
  return operands;
}

}  // namespace tally::internal
