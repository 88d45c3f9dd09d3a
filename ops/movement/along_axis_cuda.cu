#include "tally/imperative/builtin/basic_ops.h"
#include "tally/ops/common/indices.cuh"
#include "tally/ops/common/shape_rules.h"
#include "tally/ops/movement/along_axis_op.h"

namespace tally::internal {
namespace {

// A bad index picks zero.
template <typename T>
__global__ void TakeKernel(const T* x, AxisLines lines, AxisSplit split, CheckedIndices indices,
                           T* result) {
  indices.ReportFirstBad();
  for (int64_t i = ThreadInGrid(); i < indices.size(); i += ThreadsInGrid()) {
    const int64_t line = i / (split.length * split.inner) * split.inner + i % split.inner;
    const int64_t index = indices[i];
    result[i] =
        index == CheckedIndices::kBad ? T() : x[lines.starts.Offset(line) + index * lines.stride];
  }
}

// One thread takes all of a line, so the order is the CPU's.
template <typename T>
__global__ void ScatterKernel(const T* values, AxisLines from, AxisSplit split,
                              CheckedIndices indices, bool adds, AxisLines to, T* result) {
  indices.ReportFirstBad();
  for (int64_t line = ThreadInGrid(); line < split.outer * split.inner; line += ThreadsInGrid()) {
    const int64_t first = line / split.inner * split.length * split.inner + line % split.inner;
    const T* const source = values + from.starts.Offset(line);
    T* const target = result + to.starts.Offset(line);
    for (int64_t j = 0; j < split.length; ++j) {
      const int64_t index = indices[first + j * split.inner];
      if (index == CheckedIndices::kBad) continue;
      Deposit(source[j * from.stride], adds, target[index * to.stride]);
    }
  }
}

}  // namespace

void TakeOp::Run(const CudaCall& call) const {
  const TensorView& x = call.inputs[0];
  const Shape& shape = call.inputs[1].shape;
  const CheckedIndices indices(call, -x.shape[axis], x.shape[axis]);
  if (indices.size() == 0) return;
  VisitDType(x.dtype, [&]<typename T>() {
    LaunchKernel(call, TakeKernel<T>, BlocksFor(indices.size()), kBlockThreads, x.As<const T>(),
                 AxisLines(x, shape, axis), AxisSplit(shape, axis), indices,
                 call.outputs[0].As<T>());
  });
}

void ScatterOp::Run(const CudaCall& call) const {
  const TensorView& values = call.inputs[2];
  const TensorView& result = call.outputs[0];
  StartFromSum(call, 0);
  if (values.size() == 0) return;
  const AxisSplit split(values.shape, axis);
  VisitWidened(result.dtype, [&]<typename T>() {
    LaunchKernel(call, ScatterKernel<T>, BlocksFor(split.outer * split.inner), kBlockThreads,
                 values.As<const T>(), AxisLines(values, values.shape, axis), split,
                 CheckedIndices(call, -result.shape[axis], result.shape[axis]), adds,
                 AxisLines(result, values.shape, axis), result.As<T>());
  });
}

}  // namespace tally::internal
