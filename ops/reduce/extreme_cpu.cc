#include <algorithm>
#include <cmath>
#include <type_traits>

#include "tally/backend/cpu/cpu_call.h"
#include "tally/ops/common/shape_rules.h"
#include "tally/ops/reduce/reduce_op.h"
#include "tally/ops/reduce/reduction_cpu.h"

namespace tally::internal {
namespace {

// Its loops run across independent totals, so the compiler makes vector code of them.
template <typename Order, typename T>
struct ExtremeFold {
  using Term = T;
  using Total = T;
  static constexpr T kEmpty = Order::template kLast<T>;

  static void AddRows(const T* x, int64_t rows, int64_t stride, int64_t width, T* totals) {
    if (width == 1 && stride == 1) {
      *totals = Merge(*totals, OfRun(x, rows));
      return;
    }
    for (int64_t row = 0; row < rows; ++row) AddRow(x + row * stride, width, totals);
  }

  static void AddRow(const T* x, int64_t width, T* totals) {
    for (int64_t j = 0; j < width; ++j) totals[j] = Merge(totals[j], x[j]);
  }

  static T OfRun(const T* x, int64_t size) {
    constexpr int64_t kWidth = 32;
    T total = kEmpty;
    if (size < kWidth) {
      for (int64_t i = 0; i < size; ++i) total = Merge(total, x[i]);
      return total;
    }
    T lanes[kWidth];
    std::copy_n(x + size - kWidth, kWidth, lanes);  // Visiting a term twice is harmless.
    for (int64_t i = 0; i + kWidth < size; i += kWidth) AddRow(x + i, kWidth, lanes);
    for (int64_t half = kWidth / 2; half > 0; half /= 2) AddRow(lanes + half, half, lanes);
    return lanes[0];
  }

  static T Merge(T a, T b) { return Foremost<Order>(a, b); }
  void Write(int64_t index, T total) const { results[index] = total; }

  T* results;
};

template <typename Order, typename T>
int64_t FirstExtreme(const T* x, int64_t length) {
  int64_t best = 0;
  T extreme = x[0];
  for (int64_t i = 0; i < length; ++i) {
    const T value = x[i];
    if constexpr (std::is_floating_point_v<T>) {
      if (std::isnan(value)) return i;
    }
    if (Order::Precedes(value, extreme)) {
      extreme = value;
      best = i;
    }
  }
  return best;
}

constexpr int64_t kMaxExtremeColumns = 1024;

// The same down each of `width` neighbouring columns. It reads them row by row, as they lie.
template <typename Order, typename T>
void FirstExtremes(const T* x, int64_t length, int64_t stride, int64_t width, int64_t* results) {
  T extremes[kMaxExtremeColumns];
  std::copy_n(x, width, extremes);
  std::fill_n(results, width, 0);
  for (int64_t i = 1; i < length; ++i) {
    const T* row = x + i * stride;
    for (int64_t j = 0; j < width; ++j) {
      if (Outranks<Order>(row[j], extremes[j])) [[unlikely]] {
        extremes[j] = row[j];
        results[j] = i;
      }
    }
  }
}

}  // namespace

template <typename Order>
void ExtremeOp<Order>::Run(const CpuCall& call) const {
  VisitOrdered(call.inputs[0].dtype, [&]<typename T>() {
    TiledReduction(call, *this, ExtremeFold<Order, T>{call.outputs[0].As<T>()}).Run();
  });
}

template <typename Order>
void ArgExtremeOp<Order>::Run(const CpuCall& call) const {
  const TensorView& x = call.inputs[0];
  const TensorView& result = call.outputs[0];
  const AxisSplit split(x.shape, axis);
  if (result.size() == 0) return;
  constexpr int64_t kFewestColumns = 16;  // With fewer, threads would read the same cache lines.
  const int64_t share = DivideUp(result.size(), call.parallel.threads());
  const int64_t width =
      std::min(split.inner, std::clamp(share, kFewestColumns, kMaxExtremeColumns));
  const int64_t across = DivideUp(split.inner, width);
  const int64_t grain = std::max<int64_t>(kTaskElements / (split.length * width), 1);
  VisitOrdered(x.dtype, [&]<typename T>() {
    call.parallel.ForRanges(split.outer * across, grain, [&](int64_t begin, int64_t end) {
      for (int64_t tile = begin; tile < end; ++tile) {
        const int64_t column = tile % across * width;
        const T* first = x.As<T>() + tile / across * split.length * split.inner + column;
        int64_t* results = result.As<int64_t>() + tile / across * split.inner + column;
        if (split.inner == 1) {
          *results = FirstExtreme<Order>(first, split.length);
        } else {
          FirstExtremes<Order>(first, split.length, split.inner,
                               std::min(width, split.inner - column), results);
        }
      }
    });
  });
}

template void ExtremeOp<Greatest>::Run(const CpuCall&) const;
template void ExtremeOp<Least>::Run(const CpuCall&) const;
template void ArgExtremeOp<Greatest>::Run(const CpuCall&) const;
template void ArgExtremeOp<Least>::Run(const CpuCall&) const;

}  // namespace tally::internal
