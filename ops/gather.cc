#include "tally/ops/gather.h"

#include <utility>

#include "tally/imperative/backprop.h"
#include "tally/ops/gather_op.h"
#include "tally/ops/shape_rules.h"

namespace tally {
namespace internal {

Specs GatherOp::Infer(InputSpecs inputs) const {
  const TensorSpec& x = inputs[0];
  const TensorSpec& indices = inputs[1];
  if (indices.dtype != DType::kInt64 && indices.dtype != DType::kInt32) {
    Reject("the indices are ", indices.dtype, ", but must be int64 or int32; Cast them first");
  }
  return {TensorSpec::RowMajor(x.dtype, ReplaceAxis(x.shape, axis, indices.shape))};
}

// What is not picked is not read.
int64_t GatherOp::Cost(InputSpecs inputs, InputSpecs outputs) const {
  return Operator::Cost(inputs.subspan(1), outputs);
}

void GatherOp::Save(Saver& saver) const { saver.Input(1); }

void GatherOp::Gradient(Backprop& backprop) const {
  backprop.Compute(0, GatherGradientOp(backprop.InputShape(0), axis),
                   Pack(std::move(backprop.OutputGradient()), backprop.Input(1)));
}

Specs GatherGradientOp::Infer(InputSpecs inputs) const {
  return {TensorSpec::RowMajor(inputs[0].dtype, shape)};
}

void GatherOp::RejectIndex(const KernelArgs& args, int64_t position, int64_t index) const {
  GatherGradientOp(args.inputs[0].shape, axis).RejectIndex(args, position, index);
}

void GatherGradientOp::RejectIndex(const KernelArgs& /*args*/, int64_t position,
                                   int64_t index) const {
  Reject("index ", index, " at position ", position, " is out of range for axis ", axis,
         " of shape ", shape);
}

}  // namespace internal

NDArray Gather(const NDArray& x, int axis, const NDArray& indices, const Name& name) {
  return internal::Apply(internal::GatherOp(axis), name, x, indices);
}

}  // namespace tally
