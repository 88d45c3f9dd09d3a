#include "tally/ops/common/rows.cuh"
#include "tally/ops/softmax/softmax_op.h"

namespace tally::internal {
namespace {

template <typename T>
__global__ void SoftmaxKernel(MatrixRows rows, const T* x, T* result) {
  ForEachTeamRow(rows, [&](const TeamRow& row) {
    WriteSoftmax(row, x, T(1), result, [](int64_t /*offset*/, T value) { return value; });
  });
}

template <typename T>
__global__ void SoftmaxGradientKernel(MatrixRows rows, const T* gradient, const T* softmax,
                                      T* result) {
  ForEachTeamRow(rows, [&](const TeamRow& row) {
    double sum = 0;
    row.ForEachQuad([&](int64_t first, int64_t left) {
      const Quad<T> g = LoadQuad(gradient + first, left);
      const Quad<T> y = LoadQuad(softmax + first, left);
      sum += SumOverQuad(left, [&](int i) { return g[i] * y[i]; });
    });
    const auto mean = static_cast<T>(SumInTeam(row.teams, sum));
    row.ForEachQuad([&](int64_t first, int64_t left) {
      Quad<T> g = LoadQuad(gradient + first, left);
      const Quad<T> y = LoadQuad(softmax + first, left);
      for (int i = 0; i < kQuadSize; ++i) g[i] = (g[i] - mean) * y[i];
      StoreQuad(g, result + first, left);
    });
  });
}

template <typename T>
__global__ void LogSoftmaxKernel(MatrixRows rows, const T* x, T* result) {
  ForEachTeamRow(rows, [&](const TeamRow& row) {
    const SoftmaxScale<T> scale = SoftmaxScaleOf(row, x);
    const auto log_sum = static_cast<T>(Log(scale.sum));
    row.ForEachQuad([&](int64_t first, int64_t left) {
      Quad<T> values = LoadQuad(x + first, left);
      for (int i = 0; i < kQuadSize; ++i) values[i] = values[i] - scale.largest - log_sum;
      StoreQuad(values, result + first, left);
    });
  });
}

template <typename T>
__global__ void LogSoftmaxGradientKernel(MatrixRows rows, const T* gradient, const T* log_softmax,
                                         T* result) {
  ForEachTeamRow(rows, [&](const TeamRow& row) {
    double sum = 0;
    row.ForEachQuad([&](int64_t first, int64_t left) {
      const Quad<T> g = LoadQuad(gradient + first, left);
      sum += SumOverQuad(left, [&](int i) { return g[i]; });
    });
    const auto total = static_cast<T>(SumInTeam(row.teams, sum));
    row.ForEachQuad([&](int64_t first, int64_t left) {
      Quad<T> g = LoadQuad(gradient + first, left);
      const Quad<T> y = LoadQuad(log_softmax + first, left);
      for (int i = 0; i < kQuadSize; ++i) g[i] -= Exp(y[i]) * total;
      StoreQuad(g, result + first, left);
    });
  });
}

// `kernel` takes the result's rows, `inputs` and the result.
template <typename T, typename Kernel, typename... Inputs>
void LaunchForEachRow(const CudaCall& call, Kernel kernel, Inputs... inputs) {
  const TensorView& result = call.outputs[0];
  if (result.size() == 0) return;
  const MatrixRows rows(result);
  LaunchKernel(call, kernel, rows.blocks(), kBlockThreads, rows, inputs..., result.As<T>());
}

}  // namespace

void SoftmaxOp::Run(const CudaCall& call) const {
  VisitFloating(call.outputs[0].dtype, [&]<typename T>() {
    LaunchForEachRow<T>(call, SoftmaxKernel<T>, call.inputs[0].As<const T>());
  });
}

void SoftmaxGradientOp::Run(const CudaCall& call) const {
  VisitFloating(call.outputs[0].dtype, [&]<typename T>() {
    LaunchForEachRow<T>(call, SoftmaxGradientKernel<T>, call.inputs[0].As<const T>(),
                        call.inputs[1].As<const T>());
  });
}

void LogSoftmaxOp::Run(const CudaCall& call) const {
  VisitFloating(call.outputs[0].dtype, [&]<typename T>() {
    LaunchForEachRow<T>(call, LogSoftmaxKernel<T>, call.inputs[0].As<const T>());
  });
}

void LogSoftmaxGradientOp::Run(const CudaCall& call) const {
  VisitFloating(call.outputs[0].dtype, [&]<typename T>() {
    LaunchForEachRow<T>(call, LogSoftmaxGradientKernel<T>, call.inputs[0].As<const T>(),
                        call.inputs[1].As<const T>());
  });
}

}  // namespace tally::internal
