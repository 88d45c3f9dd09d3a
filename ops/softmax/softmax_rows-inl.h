// Softmaxes of consecutive rows. Short rows of floats are taken a vector's worth at a time, one in
// each lane: alone, each would leave lanes idle and wait for two reductions across them.

// Highway includes this once for each target.
#if defined(TALLY_SOFTMAX_ROWS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TALLY_SOFTMAX_ROWS_INL_H_
#undef TALLY_SOFTMAX_ROWS_INL_H_
#else
#define TALLY_SOFTMAX_ROWS_INL_H_
#endif

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstdint>

#include "tally/ops/common/row-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tally::internal::HWY_NAMESPACE {

// Up to kFloatLanes rows. The softmax of row i is exponentials[...][i] / sums[i].
struct ShortRows {
  static constexpr int64_t kMaxLength = 24;

  HWY_FLATTEN ShortRows(int64_t rows, int64_t length, const float* x) {
    FloatVec most(-INFINITY);
    for (int64_t j = 0; j < length; ++j) {
      for (int64_t i = 0; i < kFloatLanes; ++i)
        exponentials[j][i] = x[std::min(i, rows - 1) * length + j];
    }
    for (int64_t j = 0; j < length; ++j) most = Max(most, Load(exponentials[j]));
    FloatVec sum(0);
    for (int64_t j = 0; j < length; ++j) {
      const FloatVec exponential = Decay(Load(exponentials[j]) - most);
      Store(exponential, exponentials[j]);
      sum = sum + exponential;
    }
    Store(most, largest);
    Store(sum, sums);
  }

  HWY_ALIGN float exponentials[kMaxLength][kFloatLanes];
  HWY_ALIGN float largest[kFloatLanes];
  HWY_ALIGN float sums[kFloatLanes];
};

// Calls body(row, largest, log_sum) for each row in turn, whose log-softmax is x - largest -
// log_sum. It may overwrite that row.
template <typename T, typename Body>
HWY_FLATTEN void ForEachLogSum(int64_t rows, int64_t length, const T* x, const Body& body) {
  if constexpr (std::same_as<T, float>) {
    if (length <= ShortRows::kMaxLength) {
      for (int64_t first = 0; first < rows; first += kFloatLanes) {
        const int64_t count = std::min(kFloatLanes, rows - first);
        const ShortRows block(count, length, x + first * length);
        HWY_ALIGN float log_sums[kFloatLanes];
        Store(Log(Load(block.sums)), log_sums);
        for (int64_t i = 0; i < count; ++i) body(first + i, block.largest[i], log_sums[i]);
      }
      return;
    }
  }
  for (int64_t row = 0; row < rows; ++row) {
    const T largest = MaxOfRow(length, x + row * length);
    const auto exponential = [largest]<typename V>(V v) HWY_ATTR { return Decay(v - V(largest)); };
    body(row, largest, std::log(SumOverRow(length, exponential, x + row * length)));
  }
}

// Each is scaled to add up to total_of(row). `result` may be `x`.
template <typename T, typename Total>
HWY_FLATTEN void SoftmaxOfRows(int64_t rows, int64_t length, const T* x, const Total& total_of,
                               T* result) {
  if constexpr (std::same_as<T, float>) {
    if (length <= ShortRows::kMaxLength) {
      for (int64_t first = 0; first < rows; first += kFloatLanes) {
        const int64_t count = std::min(kFloatLanes, rows - first);
        const ShortRows block(count, length, x + first * length);
        for (int64_t i = 0; i < count; ++i) {
          const float scale = static_cast<float>(total_of(first + i)) / block.sums[i];
          float* const row = result + (first + i) * length;
          for (int64_t j = 0; j < length; ++j) row[j] = block.exponentials[j][i] * scale;
        }
      }
      return;
    }
  }
  for (int64_t row = 0; row < rows; ++row) {
    SoftmaxOfRow(length, x + row * length, total_of(row), result + row * length);
  }
}

}  // namespace tally::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
