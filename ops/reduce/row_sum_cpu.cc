#include <algorithm>

#include "tally/backend/cpu/cpu_call.h"
#include "tally/ops/reduce/reduce_op.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tally/ops/reduce/row_sum_cpu.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.
#include "hwy/highway.h"
#include "tally/ops/common/column_sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tally::internal::HWY_NAMESPACE {

void RunRowSum(const CpuCall& call, int row_axes, bool descending) {
  const TensorView& x = call.inputs[0];
  AxisWalk rows;
  AxisWalk columns;
  for (int axis = 0; axis < x.shape.rank(); ++axis) {
    (axis < row_axes ? rows : columns).Append(x.shape[axis], x.strides[axis]);
  }
  const bool in_rows = rows.run_length() == rows.size() && columns.run_length() == columns.size() &&
                       (columns.run_stride() == 1 || columns.size() == 1);
  const int64_t origin = descending && x.size() > 0 ? rows.Offset(rows.size() - 1) : 0;
  const int64_t direction = descending ? -1 : 1;
  VisitStorage(x.dtype, [&]<typename S>() HWY_ATTR {
    using T = Computed<S>;
    const S* data = x.As<S>() + origin;
    if (in_rows) {
      const auto add = [data, stride = direction * rows.run_stride()](auto sum, int64_t row,
                                                                      int64_t column, int64_t count)
                           HWY_ATTR { return sum + Load(data + row * stride + column, count); };
      return SumColumnsInOrder<T>(call, RowSumOp::kSum, rows.size(), add);
    }
    const auto add = [&](auto sum, int64_t row, int64_t column, int64_t count) HWY_ATTR {
      const S* first = data + direction * rows.Offset(row);
      S terms[kLanesOf<T>] = {};
      for (int64_t i = 0; i < count; ++i) terms[i] = first[columns.Offset(column + i)];
      return sum + Load(terms);
    };
    SumColumnsInOrder<T>(call, RowSumOp::kSum, rows.size(), add);
  });
}

}  // namespace tally::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tally::internal {

HWY_EXPORT(RunRowSum);

void RowSumOp::Run(const CpuCall& call) const {
  HWY_DYNAMIC_DISPATCH(RunRowSum)(call, row_axes, descending);
}

}  // namespace tally::internal
#endif
