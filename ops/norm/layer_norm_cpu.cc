#include <algorithm>
#include <cmath>

#include "tally/backend/cpu/cpu_call.h"
#include "tally/base/tensor_spec.h"
#include "tally/ops/norm/layer_norm_op.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tally/ops/norm/layer_norm_cpu.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.
#include "hwy/highway.h"
#include "tally/ops/common/column_sums-inl.h"
#include "tally/ops/common/row-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tally::internal::HWY_NAMESPACE {
namespace {

// Each pass over a row waits for the sum of the one before. So a pass takes several rows, whose
// waits overlap, but no more than stay in the cache.
constexpr int64_t kMaxGroupRows = 8;
int64_t RowsPerGroup(int64_t length) {
  constexpr int64_t kGroupElements = 2048;
  return std::clamp<int64_t>(kGroupElements / length, 1, kMaxGroupRows);
}

// Calls visit.operator()<X, Y>() with the element types of x, and of the result or its gradient.
// Only a bfloat16 result may have another type than x: float32 rows are often normalized for a
// product under Autocast.
template <typename Visitor>
void VisitRowTypes(DType of_x, DType of_result, const Visitor& visit) {
  if (of_x != of_result) return visit.template operator()<float, BFloat16>();
  VisitStorage(of_x, [&]<typename X>() { visit.template operator()<X, X>(); });
}

template <typename X, typename Y, typename T = Computed<X>>
HWY_FLATTEN void NormalizeRows(const CpuCall& call, const RowNormOp& op, int64_t begin,
                               int64_t end) {
  using V = LanesOf<T>;
  const int64_t length = call.inputs[1].size();
  const double share = 1 / static_cast<double>(length);
  const X* x = call.inputs[0].As<X>();
  Y* result = call.outputs[0].As<Y>();
  T* statistics = call.outputs[1].As<T>();
  for (int64_t row = begin; row < end; ++row) {
    // Shifting a row by one of its values keeps a large mean from costing precision.
    const auto origin = static_cast<T>(x[row * length]);
    const auto distance = [origin](V v) HWY_ATTR { return v - V(origin); };
    statistics[2 * row] =
        op.centred ? origin + share * SumOverRow(length, distance, x + row * length) : 0;
  }
  for (int64_t row = begin; row < end; ++row) {
    const V mean(statistics[2 * row]);
    const auto square = [&](V v) HWY_ATTR { return (v - mean) * (v - mean); };
    const T variance = share * SumOverRow(length, square, x + row * length);
    statistics[2 * row + 1] = 1 / std::sqrt(variance + static_cast<T>(op.epsilon));
  }
  for (int64_t row = begin; row < end; ++row) {
    const V mean(statistics[2 * row]);
    const V scale(statistics[2 * row + 1]);
    if (!op.centred) {
      MapRow(
          length, [&](V v, V weight) HWY_ATTR { return v * scale * weight; }, result + row * length,
          x + row * length, call.inputs[1].As<T>());
      continue;
    }
    const auto normalize = [&](V v, V weight, V bias)
                               HWY_ATTR { return MultiplyAdd((v - mean) * scale, weight, bias); };
    MapRow(length, normalize, result + row * length, x + row * length, call.inputs[1].As<T>(),
           call.inputs[2].As<T>());
  }
}

template <typename X, typename Y, typename T = Computed<X>>
HWY_FLATTEN void DifferentiateRows(const CpuCall& call, bool centred, int64_t begin, int64_t end) {
  using V = LanesOf<T>;
  const int64_t length = call.inputs[3].size();
  const double share = 1 / static_cast<double>(length);
  const Y* gradient = call.inputs[0].As<Y>();
  const X* x = call.inputs[1].As<X>();
  const T* weight = call.inputs[3].As<T>();
  const T* statistics = call.inputs[2].As<T>();
  X* result = call.outputs[0].As<X>();

  // The line that fits the weighted gradient as a function of the normalized input.
  T levels[kMaxGroupRows];
  T slopes[kMaxGroupRows];
  for (int64_t row = begin; row < end; ++row) {
    const V mean(statistics[2 * row]);
    const auto weighted = [](V g, V w) HWY_ATTR { return g * w; };
    const auto moment = [&](V g, V w, V v) HWY_ATTR { return g * w * (v - mean); };
    const int64_t first = row * length;
    levels[row - begin] =
        centred ? share * SumOverRow(length, weighted, gradient + first, weight) : 0;
    slopes[row - begin] = share * statistics[2 * row + 1] *
                          SumOverRow(length, moment, gradient + first, weight, x + first);
  }
  for (int64_t row = begin; row < end; ++row) {
    const V mean(statistics[2 * row]);
    const V scale(statistics[2 * row + 1]);
    const V level(levels[row - begin]);
    const V slope(slopes[row - begin]);
    const int64_t first = row * length;
    ForEachLanes<T>(length, [&](int64_t i, int64_t count) HWY_ATTR {
      const V g = Load(gradient + first + i, count);
      const V z = (Load(x + first + i, count) - mean) * scale;
      const V residual = g * Load(weight + i, count) - MultiplyAdd(z, slope, level);
      Store(residual * scale, result + first + i, count);
    });
  }
}

}  // namespace

void RunLayerNorm(const CpuCall& call, const RowNormOp& op) {
  const int64_t rows = call.outputs[1].shape[0];
  const int64_t length = call.inputs[1].size();
  const int64_t group = RowsPerGroup(length);
  VisitRowTypes(call.inputs[0].dtype, call.outputs[0].dtype, [&]<typename X, typename Y>() {
    call.parallel.ForRanges(rows, RowsPerTask(length), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; row += group) {
        NormalizeRows<X, Y>(call, op, row, std::min(row + group, end));
      }
    });
  });
}

void RunLayerNormGradient(const CpuCall& call, bool centred) {
  const int64_t rows = call.inputs[2].shape[0];
  const int64_t length = call.inputs[3].size();
  const int64_t group = RowsPerGroup(length);
  VisitRowTypes(call.inputs[1].dtype, call.inputs[0].dtype, [&]<typename X, typename Y>() {
    call.parallel.ForRanges(rows, RowsPerTask(length), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; row += group) {
        DifferentiateRows<X, Y>(call, centred, row, std::min(row + group, end));
      }
    });
  });
}

void RunLayerNormWeightGradient(const CpuCall& call) {
  const int64_t length = call.outputs[0].size();
  VisitRowTypes(call.inputs[1].dtype, call.inputs[0].dtype, [&]<typename X, typename Y>() HWY_ATTR {
    using T = Computed<X>;
    using V = LanesOf<T>;
    const Y* gradient = call.inputs[0].As<Y>();
    const X* x = call.inputs[1].As<X>();
    const T* statistics = call.inputs[2].As<T>();
    const auto add = [=](V sum, int64_t row, int64_t column, int64_t count) HWY_ATTR {
      const int64_t i = row * length + column;
      const V z = (Load(x + i, count) - V(statistics[2 * row])) * V(statistics[2 * row + 1]);
      return MultiplyAdd(Load(gradient + i, count), z, sum);
    };
    SumColumnsInOrder<T>(call, LayerNormWeightGradientOp::kSum, call.inputs[2].shape[0], add);
  });
}

}  // namespace tally::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tally::internal {

HWY_EXPORT(RunLayerNorm);
HWY_EXPORT(RunLayerNormGradient);
HWY_EXPORT(RunLayerNormWeightGradient);

void RowNormOp::Run(const CpuCall& call) const { HWY_DYNAMIC_DISPATCH(RunLayerNorm)(call, *this); }

void LayerNormGradientOp::Run(const CpuCall& call) const {
  HWY_DYNAMIC_DISPATCH(RunLayerNormGradient)(call, centred);
}

void LayerNormWeightGradientOp::Run(const CpuCall& call) const {
  HWY_DYNAMIC_DISPATCH(RunLayerNormWeightGradient)(call);
}

}  // namespace tally::internal
#endif
