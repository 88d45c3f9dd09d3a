#include <algorithm>
#include <cmath>

#include "tally/backend/cpu/cpu_call.h"
#include "tally/base/tensor_spec.h"
#include "tally/ops/norm/layer_norm_op.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tally/ops/norm/layer_norm_cpu.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.
#include "hwy/highway.h"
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

template <typename T>
HWY_FLATTEN void NormalizeRows(const CpuCall& call, double epsilon, int64_t begin, int64_t end) {
  using V = LanesOf<T>;
  const int64_t length = call.inputs[1].size();
  const double share = 1 / static_cast<double>(length);
  const T* x = call.inputs[0].As<T>();
  T* statistics = call.outputs[1].As<T>();
  for (int64_t row = begin; row < end; ++row) {
    // Shifting a row by one of its values keeps a large mean from costing precision.
    const T origin = x[row * length];
    const auto distance = [origin](V v) HWY_ATTR { return v - V(origin); };
    statistics[2 * row] = origin + share * SumOverRow(length, distance, x + row * length);
  }
  for (int64_t row = begin; row < end; ++row) {
    const V mean(statistics[2 * row]);
    const auto square = [&](V v) HWY_ATTR { return (v - mean) * (v - mean); };
    const T variance = share * SumOverRow(length, square, x + row * length);
    statistics[2 * row + 1] = 1 / std::sqrt(variance + static_cast<T>(epsilon));
  }
  for (int64_t row = begin; row < end; ++row) {
    const V mean(statistics[2 * row]);
    const V scale(statistics[2 * row + 1]);
    const auto normalize = [&](V v, V weight, V bias)
                               HWY_ATTR { return MultiplyAdd((v - mean) * scale, weight, bias); };
    MapRow(length, normalize, call.outputs[0].As<T>() + row * length, x + row * length,
           call.inputs[1].As<T>(), call.inputs[2].As<T>());
  }
}

// Adds the rows' terms to `sums`: those of the weight's gradient, then those of the bias's.
template <typename T>
HWY_FLATTEN void DifferentiateRows(const CpuCall& call, int64_t begin, int64_t end, T* sums) {
  using V = LanesOf<T>;
  const int64_t length = call.inputs[2].size();
  const double share = 1 / static_cast<double>(length);
  const T* gradient = call.inputs[0].As<T>();
  const T* x = call.inputs[1].As<T>();
  const T* weight = call.inputs[2].As<T>();
  const T* statistics = call.inputs[3].As<T>();
  T* result = call.outputs[0].As<T>();

  // The line that fits the weighted gradient as a function of the normalized input.
  T levels[kMaxGroupRows];
  T slopes[kMaxGroupRows];
  for (int64_t row = begin; row < end; ++row) {
    const V mean(statistics[2 * row]);
    const auto weighted = [](V g, V w) HWY_ATTR { return g * w; };
    const auto moment = [&](V g, V w, V v) HWY_ATTR { return g * w * (v - mean); };
    const int64_t first = row * length;
    levels[row - begin] = share * SumOverRow(length, weighted, gradient + first, weight);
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
      Store(MultiplyAdd(g, z, Load(sums + i, count)), sums + i, count);
      Store(g + Load(sums + length + i, count), sums + length + i, count);
      Store(residual * scale, result + first + i, count);
    });
  }
}

}  // namespace

void RunLayerNorm(const CpuCall& call, double epsilon) {
  const int64_t rows = call.outputs[1].shape[0];
  const int64_t length = call.inputs[1].size();
  const int64_t group = RowsPerGroup(length);
  VisitFloating(call.inputs[0].dtype, [&]<typename T>() {
    call.parallel.ForRanges(rows, RowsPerTask(length), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; row += group) {
        NormalizeRows<T>(call, epsilon, row, std::min(row + group, end));
      }
    });
  });
}

void RunLayerNormGradient(const CpuCall& call) {
  const int64_t rows = call.inputs[3].shape[0];
  const int64_t length = call.inputs[2].size();
  const int64_t group = RowsPerGroup(length);
  const int64_t part_rows = LayerNormGradientOp::RowsPerPart(rows, length);
  VisitFloating(call.inputs[0].dtype, [&]<typename T>() {
    T* parts = reinterpret_cast<T*>(call.workspace.data());
    call.parallel.ForRanges(rows, part_rows, [&](int64_t begin, int64_t end) {
      T* sums = parts + begin / part_rows * 2 * length;
      std::fill_n(sums, 2 * length, 0);
      for (int64_t row = begin; row < end; row += group) {
        DifferentiateRows(call, row, std::min(row + group, end), sums);
      }
    });
    const auto add = [](auto a, auto b) HWY_ATTR { return a + b; };
    for (const int which : {0, 1}) {
      T* total = call.outputs[1 + which].As<T>();
      std::fill_n(total, length, 0);
      for (int64_t part = 0; part < DivideUp(rows, part_rows); ++part) {
        MapRow(length, add, total, total, parts + (2 * part + which) * length);
      }
    }
  });
}

}  // namespace tally::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tally::internal {

HWY_EXPORT(RunLayerNorm);
HWY_EXPORT(RunLayerNormGradient);

void LayerNormOp::Run(const CpuCall& call) const {
  HWY_DYNAMIC_DISPATCH(RunLayerNorm)(call, epsilon);
}

void LayerNormGradientOp::Run(const CpuCall& call) const {
  HWY_DYNAMIC_DISPATCH(RunLayerNormGradient)(call);
}

}  // namespace tally::internal
#endif
