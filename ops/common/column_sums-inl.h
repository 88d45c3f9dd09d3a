// Sums over rows for operators that can accumulate. Each column is one chain of additions in the
// order of the rows, so threads divide only the columns.

// Highway includes this once for each target.
#if defined(TALLY_COLUMN_SUMS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TALLY_COLUMN_SUMS_INL_H_
#undef TALLY_COLUMN_SUMS_INL_H_
#else
#define TALLY_COLUMN_SUMS_INL_H_
#endif

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "tally/backend/cpu/cpu_call.h"
#include "tally/backend/cpu/simd/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tally::internal::HWY_NAMESPACE {

template <int64_t kRows, typename T, typename Add>
HWY_FLATTEN void AddRowsToColumns(Add add, int64_t row, int64_t column, int64_t width, T* sums) {
  ForEachLanes<T>(width, [&](int64_t i, int64_t count) HWY_ATTR {
    LanesOf<T> sum = Load(sums + i);
    HWY_UNROLL(4)
    for (int64_t r = 0; r < kRows; ++r) sum = add(sum, row + r, column + i, count);
    Store(sum, sums + i);
  });
}

// Fills the call's output, which has an element for each column. It starts from input `sum`, if the
// call has that. add(sums, row, column, count) returns `sums` plus the terms of `count` columns.
template <typename T, typename Add>
void SumColumnsInOrder(const CpuCall& call, size_t sum, int64_t rows, const Add& add) {
  constexpr int64_t kMaxWidth = 1024;
  constexpr int64_t kWidthGrain = 32;
  const int64_t columns = call.outputs[0].size();
  if (columns == 0) return;
  const int64_t tasks =
      std::clamp<int64_t>(rows * columns / kTaskElements, 1, call.parallel.threads());
  const int64_t width = std::min(DivideUp(columns, tasks * kWidthGrain) * kWidthGrain, kMaxWidth);
  call.parallel.ForRanges(columns, width, [&](int64_t begin, int64_t end) HWY_ATTR {
    HWY_ALIGN T sums[kMaxWidth];  // Unlike the output, it has room for whole vectors.
    std::fill_n(sums, width, 0);
    if (call.inputs.size() > sum) std::copy_n(call.inputs[sum].As<T>() + begin, end - begin, sums);
    int64_t row = 0;
    for (; row + 4 <= rows; row += 4) AddRowsToColumns<4>(add, row, begin, end - begin, sums);
    for (; row < rows; ++row) AddRowsToColumns<1>(add, row, begin, end - begin, sums);
    std::copy_n(sums, end - begin, call.outputs[0].As<T>() + begin);
  });
}

}  // namespace tally::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
