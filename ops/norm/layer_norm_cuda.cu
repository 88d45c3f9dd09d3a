#include "tally/ops/common/rows.cuh"
#include "tally/ops/norm/channel_sums.cuh"
#include "tally/ops/norm/layer_norm_op.h"

namespace tally::internal {
namespace {

MatrixRows NormalizedRows(const TensorSpec& x, const TensorSpec& weight) {
  return MatrixRows(TensorSpec::RowMajor(x.dtype, {x.size() / weight.size(), weight.size()}));
}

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
    const auto mean = static_cast<T>(mean_of([](double v) { return v; }));
    const double variance = mean_of([&](T v) { return (v - mean) * (v - mean); });
    const auto scale = static_cast<T>(1 / Sqrt(variance + epsilon));
    if (row.length > 0 && PlaceInTeam(row.teams) == 0) {
      statistics[2 * row.index] = mean;
      statistics[2 * row.index + 1] = scale;
    }
    row.ForEachQuad([&](int64_t first, int64_t left) {
      Quad<T> values = LoadQuad(x + first, left);
      const Quad<T> w = LoadQuad(weight + first - row.offset, left);
      const Quad<T> b = LoadQuad(bias + first - row.offset, left);
      for (int i = 0; i < kQuadSize; ++i) values[i] = (values[i] - mean) * scale * w[i] + b[i];
      StoreQuad(values, result + first, left);
    });
  });
}

// As a summand, it gives the gradients of the weight and the bias.
template <typename T>
struct LayerNormBackward {
  __device__ T Normalized(T value, int64_t row) const {
    return (value - statistics[2 * row]) * statistics[2 * row + 1];
  }
  __device__ TwoSums<double> Terms(int64_t offset, int64_t row, int64_t /*column*/) const {
    return {gradient[offset] * Normalized(x[offset], row), gradient[offset]};
  }
  __device__ void Finish(int64_t column, TwoSums<double> sums) const {
    weight_gradient[column] = static_cast<T>(sums.first);
    bias_gradient[column] = static_cast<T>(sums.second);
  }

  const T* gradient;
  const T* x;
  const T* weight;
  const T* statistics;
  T* x_gradient;
  T* weight_gradient;
  T* bias_gradient;
};

template <typename T>
__global__ void LayerNormGradientKernel(MatrixRows rows, LayerNormBackward<T> arrays) {
  ForEachTeamRow(rows, [&](const TeamRow& row) {
    // Calls body(first, left, the weighted gradient, the normalized input).
    const auto for_each_quad = [&](auto body) {
      row.ForEachQuad([&](int64_t first, int64_t left) {
        Quad<T> g = LoadQuad(arrays.gradient + first, left);
        Quad<T> z = LoadQuad(arrays.x + first, left);
        const Quad<T> w = LoadQuad(arrays.weight + first - row.offset, left);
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
    const auto level = static_cast<T>(sums.first / static_cast<double>(rows.length));
    const auto slope = static_cast<T>(sums.second / static_cast<double>(rows.length));
    for_each_quad([&](int64_t first, int64_t left, Quad<T>& g, const Quad<T>& z) {
      const T scale = arrays.statistics[2 * row.index + 1];
      for (int i = 0; i < kQuadSize; ++i) g[i] = (g[i] - level - z[i] * slope) * scale;
      StoreQuad(g, arrays.x_gradient + first, left);
    });
  });
}

}  // namespace

void LayerNormOp::Run(const CudaCall& call) const {
  const TensorView& x = call.inputs[0];
  if (x.size() == 0) return;
  const MatrixRows rows = NormalizedRows(x, call.inputs[1]);
  VisitFloating(x.dtype, [&]<typename T>() {
    LaunchKernel(call, LayerNormKernel<T>, rows.blocks(), kBlockThreads, rows, epsilon,
                 x.As<const T>(), call.inputs[1].As<const T>(), call.inputs[2].As<const T>(),
                 call.outputs[0].As<T>(), call.outputs[1].As<T>());
  });
}

void LayerNormGradientOp::Run(const CudaCall& call) const {
  const TensorView& x = call.inputs[1];
  const MatrixRows rows = NormalizedRows(x, call.inputs[2]);
  VisitFloating(x.dtype, [&]<typename T>() {
    const LayerNormBackward<T> arrays{call.inputs[0].As<T>(),  x.As<T>(),
                                      call.inputs[2].As<T>(),  call.inputs[3].As<T>(),
                                      call.outputs[0].As<T>(), call.outputs[1].As<T>(),
                                      call.outputs[2].As<T>()};
    // First, because the other kernel may overwrite the gradient.
    SumChannels(call, {.outer = rows.count, .channels = rows.length}, arrays);
    if (x.size() == 0) return;
    LaunchKernel(call, LayerNormGradientKernel<T>, rows.blocks(), kBlockThreads, rows, arrays);
  });
}

}  // namespace tally::internal
