#include "tally/ops/common/rows.cuh"
#include "tally/ops/norm/channel_sums.cuh"
#include "tally/ops/norm/layer_norm_op.h"

namespace tally::internal {
namespace {

MatrixRows NormalizedRows(const TensorSpec& x, const TensorSpec& weight) {
  return MatrixRows(TensorSpec::RowMajor(x.dtype, {x.size() / weight.size(), weight.size()}));
}

// Without a bias, the rows are not centred.
template <typename T>
__global__ void LayerNormKernel(MatrixRows rows, double epsilon, const T* x, const T* weight,
                                const T* bias, T* result, T* statistics) {
  ForEachTeamRow(rows, [&](const TeamRow& row) {
    const auto mean_of = [&](auto term) {
      double sum = 0;
      row.ForEachQuad([&](int64_t first, int64_t left) {
        const Quad<T> values = LoadQuad(x + first, left);
        sum += SumOverQuad(left, [&](int i) { return term(values[i]); });
      });
      return SumInTeam(row.teams, sum) / static_cast<double>(rows.length);
    };
    const auto mean = static_cast<T>(bias != nullptr ? mean_of([](double v) { return v; }) : 0);
    const double variance = mean_of([&](T v) { return (v - mean) * (v - mean); });
    const auto scale = static_cast<T>(1 / Sqrt(variance + epsilon));
    if (row.length > 0 && PlaceInTeam(row.teams) == 0) {
      statistics[2 * row.index] = mean;
      statistics[2 * row.index + 1] = scale;
    }
    row.ForEachQuad([&](int64_t first, int64_t left) {
      Quad<T> values = LoadQuad(x + first, left);
      const Quad<T> w = LoadQuad(weight + first - row.offset, left);
      const Quad<T> b = bias != nullptr ? LoadQuad(bias + first - row.offset, left) : Quad<T>{};
      for (int i = 0; i < kQuadSize; ++i) values[i] = (values[i] - mean) * scale * w[i] + b[i];
      StoreQuad(values, result + first, left);
    });
  });
}

// The first three inputs of both gradients.
template <typename T>
struct LayerNormBackward {
  explicit LayerNormBackward(const CudaCall& call)
      : gradient(call.inputs[0].As<T>()),
        x(call.inputs[1].As<T>()),
        statistics(call.inputs[2].As<T>()) {}

  __device__ T Normalized(T value, int64_t row) const {
    return (value - statistics[2 * row]) * statistics[2 * row + 1];
  }

  const T* gradient;
  const T* x;
  const T* statistics;
};

template <typename T>
struct LayerNormWeightSummand {
  __device__ TwoSums<double> Terms(int64_t offset, int64_t row, int64_t /*column*/) const {
    return {arrays.gradient[offset] * arrays.Normalized(arrays.x[offset], row), 0};
  }
  __device__ void Finish(int64_t column, TwoSums<double> sums) const {
    result[column] = static_cast<T>(sums.first + (addends != nullptr ? addends[column] : 0));
  }

  LayerNormBackward<T> arrays;
  const T* addends;  // May be null.
  T* result;
};

template <typename T>
__global__ void LayerNormGradientKernel(MatrixRows rows, LayerNormBackward<T> arrays,
                                        const T* weight, bool centred, T* result) {
  ForEachTeamRow(rows, [&](const TeamRow& row) {
    // Calls body(first, left, the weighted gradient, the normalized input).
    const auto for_each_quad = [&](auto body) {
      row.ForEachQuad([&](int64_t first, int64_t left) {
        Quad<T> g = LoadQuad(arrays.gradient + first, left);
        Quad<T> z = LoadQuad(arrays.x + first, left);
        const Quad<T> w = LoadQuad(weight + first - row.offset, left);
        for (int i = 0; i < kQuadSize; ++i) {
          g[i] *= w[i];
          z[i] = arrays.Normalized(z[i], row.index);
        }
        body(first, left, g, z);
      });
    };
    TwoSums<double> sums{};
    for_each_quad([&](int64_t /*first*/, int64_t left, const Quad<T>& g, const Quad<T>& z) {
      sums.first += SumOverQuad(left, [&](int i) { return g[i]; });
      sums.second += SumOverQuad(left, [&](int i) { return g[i] * z[i]; });
    });
    sums = SumInTeam(row.teams, sums);
    const auto level = static_cast<T>(centred ? sums.first / static_cast<double>(rows.length) : 0);
    const auto slope = static_cast<T>(sums.second / static_cast<double>(rows.length));
    for_each_quad([&](int64_t first, int64_t left, Quad<T>& g, const Quad<T>& z) {
      const T scale = arrays.statistics[2 * row.index + 1];
      for (int i = 0; i < kQuadSize; ++i) g[i] = (g[i] - level - z[i] * slope) * scale;
      StoreQuad(g, result + first, left);
    });
  });
}

}  // namespace

void RowNormOp::Run(const CudaCall& call) const {
  const TensorView& x = call.inputs[0];
  if (x.size() == 0) return;
  const MatrixRows rows = NormalizedRows(x, call.inputs[1]);
  VisitFloating(x.dtype, [&]<typename T>() {
    LaunchKernel(call, LayerNormKernel<T>, rows.blocks(), kBlockThreads, rows, epsilon,
                 x.As<const T>(), call.inputs[1].As<const T>(),
                 centred ? call.inputs[2].As<const T>() : nullptr, call.outputs[0].As<T>(),
                 call.outputs[1].As<T>());
  });
}

void LayerNormGradientOp::Run(const CudaCall& call) const {
  const TensorView& x = call.inputs[1];
  if (x.size() == 0) return;
  const MatrixRows rows = NormalizedRows(x, call.inputs[3]);
  VisitFloating(x.dtype, [&]<typename T>() {
    LaunchKernel(call, LayerNormGradientKernel<T>, rows.blocks(), kBlockThreads, rows,
                 LayerNormBackward<T>(call), call.inputs[3].As<const T>(), centred,
                 call.outputs[0].As<T>());
  });
}

void LayerNormWeightGradientOp::Run(const CudaCall& call) const {
  const TensorView& result = call.outputs[0];
  VisitFloating(result.dtype, [&]<typename T>() {
    const T* addends = call.inputs.size() > kSum ? call.inputs[kSum].As<T>() : nullptr;
    SumChannels(call, {.outer = call.inputs[2].shape[0], .channels = result.size()},
                LayerNormWeightSummand<T>{LayerNormBackward<T>(call), addends, result.As<T>()});
  });
}

}  // namespace tally::internal
