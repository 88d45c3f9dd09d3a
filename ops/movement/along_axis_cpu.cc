#include "tally/imperative/builtin/basic_ops.h"
#include "tally/ops/common/indices_cpu.h"
#include "tally/ops/common/lines_cpu.h"
#include "tally/ops/movement/along_axis_op.h"

namespace tally::internal {
namespace {

// For each index, calls body(picked, own): the element of `indexed` that it picks, and the element
// of `beside` at its own position. One thread takes all of a line, in order.
template <typename T, typename Body>
void ForEachPick(const CpuCall& call, int axis, const TensorView& indexed, const TensorView& beside,
                 const Body& body) {
  const Indices indices(call.inputs[1]);
  const Shape& shape = call.inputs[1].shape;
  const AxisSplit split(shape, axis);
  const AxisLines picked(indexed, shape, axis);
  const AxisLines own(beside, shape, axis);
  const int64_t length = indexed.shape[axis];
  ForEachBundle(call.parallel, split, [&](int64_t outer, int64_t first, int64_t count) {
    T* picked_lines[kBundleLines];
    T* own_lines[kBundleLines];
    for (int64_t i = 0; i < count; ++i) {
      picked_lines[i] = indexed.As<T>() + picked.starts.Offset(outer * split.inner + first + i);
      own_lines[i] = beside.As<T>() + own.starts.Offset(outer * split.inner + first + i);
    }
    for (int64_t j = 0; j < split.length; ++j) {
      for (int64_t i = 0; i < count; ++i) {
        const int64_t index = indices[(outer * split.length + j) * split.inner + first + i];
        body(picked_lines[i][(index < 0 ? index + length : index) * picked.stride],
             own_lines[i][j * own.stride]);
      }
    }
  });
}

}  // namespace

void TakeOp::Run(const CpuCall& call) const {
  const TensorView& x = call.inputs[0];
  RequireIndicesWithin(-x.shape[axis], x.shape[axis], *this, call);
  VisitDType(x.dtype, [&]<typename T>() {
    ForEachPick<T>(call, axis, x, call.outputs[0], [](T picked, T& result) { result = picked; });
  });
}

void ScatterOp::Run(const CpuCall& call) const {
  const TensorView& result = call.outputs[0];
  RequireIndicesWithin(-result.shape[axis], result.shape[axis], *this, call);
  StartFromSum(call, 0);
  VisitWidened(result.dtype, [&]<typename T>() {
    ForEachPick<T>(call, axis, result, call.inputs[2],
                   [this](T& target, T value) { Deposit(value, adds, target); });
  });
}

}  // namespace tally::internal
