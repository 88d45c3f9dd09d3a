#include <algorithm>
#include <array>
#include <type_traits>

#include "tally/backend/cpu/cpu_call.h"
#include "tally/ops/reduce_op.h"
#include "tally/ops/sum_plan.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tally/ops/cpu/sum.cc"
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
HWY_EXPORT(AddRowsByFours);

// Unsigned, so that a sum of integers wraps around.
template <typename T>
using Accumulator = std::conditional_t<std::is_floating_point_v<T>, double, uint64_t>;

// Adds `rows` rows, each of `width` neighbours, to `sums`.
template <typename T>
void AddRows(const T* x, int64_t rows, int64_t stride, int64_t width, Accumulator<T>* sums) {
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

// Writes the sums, or the means, that a plan describes.
template <typename T>
class Summation {
 public:
  Summation(const CpuCall& call, AxisSet axes, bool mean)
      : call_(call),
        plan_(call.inputs[0], axes),
        divisor_(mean ? static_cast<double>(plan_.terms.size()) : 1) {}

  void Run() const {
    const int64_t results = plan_.results.size();
    const int64_t task_size = std::min(plan_.row_length, SumPlan::kMaxTileWidth) *
                              std::min(plan_.part_length, plan_.terms.size());
    const int64_t grain = std::max<int64_t>(SumPlan::kTaskElements / (task_size + kTileCost), 1);
    call_.parallel.ForRanges(plan_.parts * plan_.tiles, grain, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) SumTile(i / plan_.tiles, i % plan_.tiles);
    });
    if (plan_.parts == 1) return;
    for (int64_t i = 0; i < results; ++i) {
      Accumulator<T> sum = 0;
      for (int64_t part = 0; part < plan_.parts; ++part) sum += partial_sums()[part * results + i];
      Write(i, sum);
    }
  }

 private:
  static constexpr int64_t kTileCost = 64;  // Of starting one, in elements.

  Accumulator<T>* partial_sums() const {
    return reinterpret_cast<Accumulator<T>*>(call_.workspace.data());
  }

  void Write(int64_t index, Accumulator<T> sum) const {
    if constexpr (std::is_floating_point_v<T>) {
      call_.outputs[0].template As<T>()[index] = static_cast<T>(sum / divisor_);
    } else {
      call_.outputs[0].template As<int64_t>()[index] = static_cast<int64_t>(sum);
    }
  }

  void SumTile(int64_t part, int64_t tile) const {
    const int64_t column = tile % plan_.tiles_per_row * SumPlan::kMaxTileWidth;
    const int64_t first = tile / plan_.tiles_per_row * plan_.row_length + column;
    const int64_t width = std::min(SumPlan::kMaxTileWidth, plan_.row_length - column);
    const T* x = call_.inputs[0].template As<T>() + plan_.results.Offset(first);

    alignas(64) std::array<Accumulator<T>, SumPlan::kMaxTileWidth> sums;
    std::fill_n(sums.begin(), width, 0);
    const AxisWalk& terms = plan_.terms;
    const int64_t end = std::min(terms.size(), (part + 1) * plan_.part_length);
    for (int64_t term = part * plan_.part_length; term < end;) {
      const int64_t rows = std::min(end - term, terms.run_length() - term % terms.run_length());
      AddRows(x + terms.Offset(term), rows, terms.run_stride(), width, sums.data());
      term += rows;
    }

    if (plan_.parts > 1) {
      std::copy_n(sums.begin(), width, partial_sums() + part * plan_.results.size() + first);
    } else {
      for (int64_t j = 0; j < width; ++j) Write(first + j, sums[j]);
    }
  }

  const CpuCall& call_;
  SumPlan plan_;
  double divisor_;
};

}  // namespace

void SumOp::Run(const CpuCall& call) const {
  VisitDType(call.inputs[0].dtype,
             [&]<typename T>() { Summation<T>(call, axes, /*mean=*/false).Run(); });
}

void MeanOp::Run(const CpuCall& call) const {
  VisitFloating(call.inputs[0].dtype,
                [&]<typename T>() { Summation<T>(call, sum.axes, /*mean=*/true).Run(); });
}

}  // namespace tally::internal
#endif
