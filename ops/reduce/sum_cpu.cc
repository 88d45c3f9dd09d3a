#include <type_traits>

#include "tally/backend/cpu/cpu_call.h"
#include "tally/ops/reduce/reduce_op.h"
#include "tally/ops/reduce/reduction_cpu.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tally/ops/reduce/sum_cpu.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tally::internal::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using DoubleTag = hn::ScalableTag<double>;
constexpr int64_t kLanes = hn::MaxLanes(DoubleTag());

HWY_INLINE hn::Vec<DoubleTag> LoadWidened(const float* from) {
  return hn::PromoteTo(DoubleTag(), hn::LoadU(hn::Rebind<float, DoubleTag>(), from));
}

// Four neighbouring vectors, or four rows of one, added in pairs.
HWY_INLINE hn::Vec<DoubleTag> SumOfFour(const float* from, int64_t stride) {
  return hn::Add(hn::Add(LoadWidened(from), LoadWidened(from + stride)),
                 hn::Add(LoadWidened(from + 2 * stride), LoadWidened(from + 3 * stride)));
}

}  // namespace

double SumOfRun(const float* x, int64_t count) {
  const DoubleTag d;
  auto lanes = hn::Zero(d);
  int64_t i = 0;
  for (; i + 4 * kLanes <= count; i += 4 * kLanes) lanes = hn::Add(lanes, SumOfFour(x + i, kLanes));
  for (; i + kLanes <= count; i += kLanes) lanes = hn::Add(lanes, LoadWidened(x + i));
  double sum = hn::GetLane(hn::SumOfLanes(d, lanes));
  for (; i < count; ++i) sum += x[i];
  return sum;
}

double SumOfSquaresOfRun(const float* x, int64_t count) {
  const DoubleTag d;
  const auto square = [x](int64_t i) HWY_ATTR {
    const auto value = LoadWidened(x + i);
    return hn::Mul(value, value);
  };
  auto lanes = hn::Zero(d);
  int64_t i = 0;
  for (; i + 4 * kLanes <= count; i += 4 * kLanes) {
    lanes = hn::Add(lanes, hn::Add(hn::Add(square(i), square(i + kLanes)),
                                   hn::Add(square(i + 2 * kLanes), square(i + 3 * kLanes))));
  }
  double sum = hn::GetLane(hn::SumOfLanes(d, lanes));
  for (; i < count; ++i) sum += double{x[i]} * x[i];
  return sum;
}

// Adds all the rows but the last `rows % 4`.
void AddRowsByFours(const float* x, int64_t rows, int64_t stride, int64_t width, double* sums) {
  const DoubleTag d;
  for (int64_t row = 0; row + 4 <= rows; row += 4) {
    const float* from = x + row * stride;
    int64_t j = 0;
    for (; j + kLanes <= width; j += kLanes) {
      hn::StoreU(hn::Add(hn::LoadU(d, sums + j), SumOfFour(from + j, stride)), d, sums + j);
    }
    for (; j < width; ++j) {
      sums[j] += (double{from[j]} + from[j + stride]) +
                 (double{from[j + 2 * stride]} + from[j + 3 * stride]);
    }
  }
}

}  // namespace tally::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tally::internal {
namespace {

HWY_EXPORT(SumOfRun);
HWY_EXPORT(SumOfSquaresOfRun);
HWY_EXPORT(AddRowsByFours);

template <typename T>
struct SumFold {
  static constexpr bool kFloating = std::is_floating_point_v<T>;
  using Term = T;
  using Total = std::conditional_t<kFloating, double, uint64_t>;  // Unsigned, to wrap around.
  static constexpr Total kEmpty = 0;

  static void AddRows(const T* x, int64_t rows, int64_t stride, int64_t width, Total* sums) {
    int64_t row = 0;
    if constexpr (std::is_same_v<T, float>) {
      if (width == 1 && stride == 1) {
        *sums += HWY_DYNAMIC_DISPATCH(SumOfRun)(x, rows);
        return;
      }
      HWY_DYNAMIC_DISPATCH(AddRowsByFours)(x, rows, stride, width, sums);
      row = rows - rows % 4;
    }
    for (; row < rows; ++row) {
      for (int64_t j = 0; j < width; ++j) sums[j] += x[row * stride + j];
    }
  }

  static Total Merge(Total a, Total b) { return a + b; }

  void Write(int64_t index, Total sum) const {
    if constexpr (kFloating) {
      results.As<T>()[index] = static_cast<T>(sum / divisor);
    } else {
      results.As<int64_t>()[index] = static_cast<int64_t>(sum);
    }
  }

  const TensorView& results;
  double divisor = 1;
};

// All the elements of a dense array are one run.
struct SquaresFold {
  using Term = float;
  using Total = double;
  static constexpr double kEmpty = 0;

  static void AddRows(const float* x, int64_t rows, int64_t /*stride*/, int64_t /*width*/,
                      double* sum) {
    *sum += HWY_DYNAMIC_DISPATCH(SumOfSquaresOfRun)(x, rows);
  }
  static double Merge(double a, double b) { return a + b; }
  void Write(int64_t /*index*/, double sum) const { *result = sum; }

  double* result;
};

}  // namespace

void SumOfSquaresOp::Run(const CpuCall& call) const {
  TiledReduction(call, SumOp(AllAxes(call.inputs[0])), SquaresFold{call.outputs[0].As<double>()})
      .Run();
}

void SumOp::Run(const CpuCall& call) const {
  VisitWidened(call.inputs[0].dtype, [&]<typename T>() {
    TiledReduction(call, *this, SumFold<T>{call.outputs[0]}).Run();
  });
}

void MeanOp::Run(const CpuCall& call) const {
  const double terms = TermsIn(call.inputs[0].shape);
  VisitFloating(call.inputs[0].dtype, [&]<typename T>() {
    TiledReduction(call, *this, SumFold<T>{call.outputs[0], terms}).Run();
  });
}

}  // namespace tally::internal
#endif
