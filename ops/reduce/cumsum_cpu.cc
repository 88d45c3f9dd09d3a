#include <algorithm>

#include "tally/ops/common/lines_cpu.h"
#include "tally/ops/reduce/cumsum_op.h"

namespace tally::internal {

void CumSumOp::Run(const CpuCall& call) const {
  const AxisSplit split(call.inputs[0].shape, axis);
  const int64_t step = reverse ? -split.inner : split.inner;
  VisitOrdered(call.inputs[0].dtype, [&]<typename T>() {
    const T* const x = call.inputs[0].As<T>();
    auto* const result = call.outputs[0].As<Result<T>>();
    ForEachBundle(call.parallel, split, [&](int64_t outer, int64_t first, int64_t count) {
      Total<T> totals[kBundleLines];
      std::fill_n(totals, count, 0);
      int64_t at = (outer * split.length + (reverse ? split.length - 1 : 0)) * split.inner + first;
      for (int64_t j = 0; j < split.length; ++j, at += step) {
        for (int64_t i = 0; i < count; ++i) {
          totals[i] += static_cast<Total<T>>(x[at + i]);
          result[at + i] = static_cast<Result<T>>(totals[i]);
        }
      }
    });
  });
}

}  // namespace tally::internal
