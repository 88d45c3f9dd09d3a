#include <algorithm>

#include "tally/backend/cpu/cpu_call.h"
#include "tally/imperative/builtin/basic_ops.h"
#include "tally/ops/common/indices_cpu.h"
#include "tally/ops/common/shape_rules.h"
#include "tally/ops/movement/gather_op.h"

namespace tally::internal {
namespace {

int64_t Wrapped(int64_t index, int64_t length) { return index < 0 ? index + length : index; }

}  // namespace

void GatherOp::Run(const CpuCall& call) const {
  const TensorView& x = call.inputs[0];
  const TensorView& result = call.outputs[0];
  const Indices indices(call.inputs[1]);
  RequireIndicesWithin(LowestIndex(x.shape[axis]), x.shape[axis], *this, call);
  if (result.size() == 0) return;

  const AxisSplit split(x.shape, axis);
  const int64_t grain = std::max<int64_t>(kTaskElements / split.inner, 1);
  VisitDType(x.dtype, [&]<typename T>() {
    call.parallel.ForRanges(split.outer * indices.size(), grain, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t slice =
            i / indices.size() * split.length + Wrapped(indices[i % indices.size()], split.length);
        std::copy_n(x.As<T>() + slice * split.inner, split.inner, result.As<T>() + i * split.inner);
      }
    });
  });
}

// Each task owns a range of the result's slices and reads all the indices. No two tasks add to one
// element, so how the slices are divided changes no bit.
void GatherGradientOp::Run(const CpuCall& call) const {
  const TensorView& gradient = call.inputs[0];
  const TensorView& result = call.outputs[0];
  const Indices indices(call.inputs[1]);
  RequireIndicesWithin(-shape[axis], shape[axis], *this, call);
  if (result.size() == 0) return;

  const AxisSplit split(shape, axis);
  const int64_t slices = split.outer * split.length;
  const bool clears = !StartFromSum(call, kSum);
  const int64_t elements = gradient.size() + (clears ? result.size() : 0);
  const int64_t tasks = std::clamp<int64_t>(elements / kTaskElements, 1, call.parallel.threads());
  VisitStorage(gradient.dtype, [&]<typename S>() {
    using T = Computed<S>;
    call.parallel.ForRanges(slices, (slices + tasks - 1) / tasks, [&](int64_t begin, int64_t end) {
      if (clears) std::fill_n(result.As<T>() + begin * split.inner, (end - begin) * split.inner, 0);
      for (int64_t outer = begin / split.length; outer * split.length < end; ++outer) {
        for (int64_t i = 0; i < indices.size(); ++i) {
          const int64_t slice = outer * split.length + Wrapped(indices[i], split.length);
          if (slice < begin || slice >= end || indices[i] == padding) continue;
          const S* terms = gradient.As<S>() + (outer * indices.size() + i) * split.inner;
          T* sums = result.As<T>() + slice * split.inner;
          for (int64_t j = 0; j < split.inner; ++j) sums[j] += static_cast<T>(terms[j]);
        }
      }
    });
  });
}

// Each task owns some rows of the target and reads all the indices, so the last of equal ones wins.
void SetRowsOp::Run(const CpuCall& call) const {
  const TensorView& rows = call.inputs[0];
  const TensorView& x = call.outputs[0];
  const Indices indices(call.inputs[1]);
  RequireIndicesWithin(-x.shape[0], x.shape[0], *this, call);
  if (rows.size() == 0) return;

  const AxisWalk walk = WalkOfRow(x);
  const int64_t run = walk.run_stride() == 1 ? walk.run_length() : 1;
  const int64_t tasks =
      std::clamp<int64_t>(rows.size() / kTaskElements, 1, call.parallel.threads());
  VisitDType(x.dtype, [&]<typename T>() {
    call.parallel.For(tasks, [&](int64_t task) {
      for (int64_t i = 0; i < indices.size(); ++i) {
        const int64_t row = Wrapped(indices[i], x.shape[0]);
        if (row % tasks != task) continue;
        for (int64_t j = 0; j < walk.size(); j += run) {
          std::copy_n(rows.As<T>() + i * walk.size() + j, run,
                      x.As<T>() + row * x.strides[0] + walk.Offset(j));
        }
      }
    });
  });
}

void OneHotOp::Run(const CpuCall& call) const {
  const Indices labels(call.inputs[0]);
  RequireIndicesWithin(0, classes, *this, call, /*input=*/0);
  const int64_t grain = std::max<int64_t>(kTaskElements / classes, 1);
  VisitOrdered(dtype, [&]<typename T>() {
    T* const result = call.outputs[0].As<T>();
    call.parallel.ForRanges(labels.size(), grain, [&](int64_t begin, int64_t end) {
      std::fill(result + begin * classes, result + end * classes, T{0});
      for (int64_t i = begin; i < end; ++i) result[i * classes + labels[i]] = 1;
    });
  });
}

}  // namespace tally::internal
