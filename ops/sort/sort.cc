#include "tally/ops/sort.h"

#include <bit>

#include "tally/imperative/invoke.h"
#include "tally/ops/common/shape_rules.h"
#include "tally/ops/common/splits.h"
#include "tally/ops/gather.h"
#include "tally/ops/sort/sort_op.h"
#include "tally/ops/views.h"

namespace tally {
namespace internal {
namespace {

Sorted FirstInOrder(const NDArray& x, int64_t count, int axis, SortOrder order) {
  if (x.shape().ResolveAxis(axis) != x.shape().rank() - 1) {
    const Sorted rows = FirstInOrder(Transpose(x, axis, -1), count, -1, order);
    return {Transpose(rows.values, axis, -1), Transpose(rows.indices, axis, -1)};
  }
  const NDArray indices = Apply(SortOp(count, order == SortOrder::kDescending), {}, x);
  return {TakeAlongAxis(x, -1, indices), indices};
}

}  // namespace

Specs SortOp::Infer(InputSpecs inputs) const {
  const Shape& shape = inputs[0].shape;
  if (shape[-1] > kLongestRow) {
    Reject("the axis has ", shape[-1], " elements, but may have at most ", kLongestRow);
  }
  return {TensorSpec::RowMajor(DType::kInt64, ReplaceAxis(shape, -1, {count}))};
}

// Merging goes back and forth between two arrays of positions. A full result is one of them.
size_t SortOp::GpuWorkspaceBytes(InputSpecs inputs, const Target& /*target*/) const {
  return (count == inputs[0].shape[-1] ? 1 : 2) * sizeof(int64_t) * inputs[0].size();
}

int64_t SortOp::Cost(InputSpecs inputs, InputSpecs outputs) const {
  return Operator::Cost(inputs, outputs) *
         static_cast<int64_t>(1 + std::bit_width(static_cast<uint64_t>(count)));
}

Splits SortOp::SplitsOf(InputSpecs inputs, InputSpecs outputs) const {
  return SplitsOfRows(inputs, outputs, 1, inputs[0].shape.rank() - 1);
}

}  // namespace internal

Sorted Sort(const NDArray& x, int axis, SortOrder order, const Name& name) {
  const internal::OpScope scope(internal::SortOp::kName, name);
  return internal::FirstInOrder(x, x.shape()[axis], axis, order);
}

Sorted TopK(const NDArray& x, int64_t k, int axis, SortOrder order, const Name& name) {
  const internal::OpScope scope("top_k", name);
  if (k < 0 || k > x.shape()[axis]) {
    internal::Reject("k is ", k, ", but must be from 0 to the ", x.shape()[axis], " of axis ", axis,
                     " of shape ", x.shape());
  }
  return internal::FirstInOrder(x, k, axis, order);
}

}  // namespace tally
