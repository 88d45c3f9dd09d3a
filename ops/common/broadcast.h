// Brings operands to the shape and the layout that a kernel needs.
#pragma once

#include <span>
#include <string_view>

#include "tally/imperative/invoke.h"
#include "tally/ops/views.h"

namespace tally::internal {

// NumPy's rule. Throws InvalidArgument if the two do not combine.
Shape BroadcastShapes(const Shape& a, const Shape& b);

// BroadcastTo without its checks, for the call `name`. The view keeps the name of `x`. Operators
// broadcast through this, so their kernels and gradients see only equal shapes.
NDArray BroadcastOperand(NDArray x, const Shape& shape, const Name& name);

// Broadcasts the operands of `op` to one shape.
void BroadcastTogether(const Operator& op, std::span<NDArray> operands, const Name& name);

// Applies `op` to `operands`, broadcast to one shape.
NDArray ApplyBroadcast(const Operator& op, Arrays operands, const Name& name);

// `number` as an operand of `op`: an array without axes, on the device and of the type of `x`.
NDArray ScalarLike(const NDArray& x, double number, std::string_view op, const Name& name);

// Reshape, but a view wherever strides can express the result, as in PyTorch.
NDArray Regroup(const NDArray& x, const Shape& shape);

// `x` if it lies as `layout`, which is dense and of the same shape; else a recorded copy that does.
NDArray InLayout(NDArray x, const TensorSpec& layout);

}  // namespace tally::internal
