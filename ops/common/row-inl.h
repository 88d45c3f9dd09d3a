// Passes over rows that are contiguous in memory: of floats and bfloat16 a vector at a time, of
// doubles one by one. A formula is called with an element, or a vector, of each of the `rows`.

// Highway includes this once for each target.
#if defined(TALLY_ROW_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TALLY_ROW_INL_H_
#undef TALLY_ROW_INL_H_
#else
#define TALLY_ROW_INL_H_
#endif

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstdint>

#include "tally/backend/cpu/simd/simd_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tally::internal::HWY_NAMESPACE {

// How many rows of `length` make a task that is worth handing to another thread.
inline int64_t RowsPerTask(int64_t length) {
  constexpr int64_t kRowOverhead = 32;
  return std::max<int64_t>(kTaskElements / (length + kRowOverhead), 1);
}

// `result` may be one of the `rows`.
template <typename T, typename Formula, typename... Row>
HWY_FLATTEN void MapRow(int64_t size, const Formula& formula, T* result, const Row*... rows) {
  if constexpr (!std::same_as<T, double>) {
    ForEachVector(size, [&](int64_t i, int64_t count) HWY_ATTR {
      Store(formula(Load(rows + i, count)...), result + i, count);
    });
  } else {
    for (int64_t i = 0; i < size; ++i) result[i] = formula(rows[i]...);
  }
}

// Floats are added in short blocks, so the error does not grow with the row.
template <typename Formula, typename... Row>
HWY_FLATTEN double SumOverRow(int64_t size, const Formula& formula, const Row*... rows) {
  double sum = 0;
  if constexpr ((!std::same_as<Row, double> && ...)) {
    constexpr int64_t kBlock = 32 * kFloatLanes;
    for (int64_t first = 0; first < size; first += kBlock) {
      FloatVec block(0);
      ForEachVector(std::min(kBlock, size - first), [&](int64_t i, int64_t count) HWY_ATTR {
        const FloatVec terms = formula(Load(rows + first + i, count)...);
        block = block + Select(hn::FirstN(FloatTag(), count), terms, FloatVec(0));
      });
      sum += SumOfLanes(block);
    }
  } else {
    for (int64_t i = 0; i < size; ++i) sum += formula(rows[i]...);
  }
  return sum;
}

// Ignores NaN.
template <typename T>
HWY_FLATTEN T MaxOfRow(int64_t size, const T* row) {
  if constexpr (std::same_as<T, float>) {
    FloatVec largest(-INFINITY);
    ForEachVector(size, [&](int64_t i, int64_t count) HWY_ATTR {
      largest = Max(largest, Load(row + i, count, /*padding=*/-INFINITY));
    });
    return MaxOfLanes(largest);
  } else {
    T largest = -INFINITY;
    for (int64_t i = 0; i < size; ++i) largest = Max(largest, row[i]);
    return largest;
  }
}

// The softmax of `x`, scaled to add up to `total`. `result` may be `x`.
template <typename T>
HWY_FLATTEN void SoftmaxOfRow(int64_t size, const T* x, double total, T* result) {
  const T largest = MaxOfRow(size, x);
  const auto exponential = [largest]<typename V>(V v) HWY_ATTR { return Decay(v - V(largest)); };
  MapRow(size, exponential, result, x);
  const double scale = total / SumOverRow(size, [](auto v) HWY_ATTR { return v; }, result);
  MapRow(size, [scale]<typename V>(V v) HWY_ATTR { return v * V(scale); }, result, result);
}

}  // namespace tally::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
