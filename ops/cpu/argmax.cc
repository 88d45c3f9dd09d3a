#include <algorithm>
#include <cmath>
#include <type_traits>

#include "tally/backend/cpu/cpu_call.h"
#include "tally/ops/reduce_op.h"
#include "tally/ops/shape_rules.h"

namespace tally::internal {
namespace {

template <typename T>
int64_t FirstMaximum(const T* x, int64_t length, int64_t stride) {
  int64_t best = 0;
  T largest = x[0];
  for (int64_t i = 0; i < length; ++i) {
    const T value = x[i * stride];
    if constexpr (std::is_floating_point_v<T>) {
      if (std::isnan(value)) return i;
    }
    if (value > largest) {
      largest = value;
      best = i;
    }
  }
  return best;
}

}  // namespace

void ArgMaxOp::Run(const CpuCall& call) const {
  const TensorView& x = call.inputs[0];
  const TensorView& result = call.outputs[0];
  const AxisSplit split(x.shape, axis);
  const int64_t grain = std::max<int64_t>(kTaskElements / split.length, 1);
  VisitDType(x.dtype, [&]<typename T>() {
    call.parallel.ForRanges(result.size(), grain, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const T* first = x.As<T>() + i / split.inner * split.length * split.inner + i % split.inner;
        result.As<int64_t>()[i] = FirstMaximum(first, split.length, split.inner);
      }
    });
  });
}

}  // namespace tally::internal
