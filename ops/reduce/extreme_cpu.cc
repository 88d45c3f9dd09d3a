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
int64_t FirstExtreme(const T* x, int64_t length, int64_t stride) {
  int64_t best = 0;
  T extreme = x[0];
  for (int64_t i = 0; i < length; ++i) {
    const T value = x[i * stride];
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

}  // namespace

template <typename Order>
void ExtremeOp<Order>::Run(const CpuCall& call) const {
  VisitOrdered(call.inputs[0].dtype, [&]<typename T>() {
    TiledReduction(call, this->axes, ExtremeFold<Order, T>{call.outputs[0].As<T>()}).Run();
  });
}

template <typename Order>
void ArgExtremeOp<Order>::Run(const CpuCall& call) const {
  const TensorView& x = call.inputs[0];
  const TensorView& result = call.outputs[0];
  const AxisSplit split(x.shape, axis);
  const int64_t grain = std::max<int64_t>(kTaskElements / split.length, 1);
  VisitOrdered(x.dtype, [&]<typename T>() {
    call.parallel.ForRanges(result.size(), grain, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const T* first = x.As<T>() + i / split.inner * split.length * split.inner + i % split.inner;
        result.As<int64_t>()[i] = FirstExtreme<Order>(first, split.length, split.inner);
      }
    });
  });
}

template void ExtremeOp<Greatest>::Run(const CpuCall&) const;
template void ExtremeOp<Least>::Run(const CpuCall&) const;
template void ArgExtremeOp<Greatest>::Run(const CpuCall&) const;
template void ArgExtremeOp<Least>::Run(const CpuCall&) const;

}  // namespace tally::internal
