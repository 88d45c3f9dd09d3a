// A thread takes an element of the array that is written, so there are no atomics, and neighbouring
// threads read neighbouring channels.
#include <cmath>

#include "tally/ops/pool/pixels.cuh"
#include "tally/ops/pool/pool_op.h"

namespace tally::internal {
namespace {

// Calls body(offset in the input, tap) for the window whose result is at `at`.
template <typename Body>
__device__ void ForEachTapOfWindow(const Pooling& pooling, const PixelPlace& at, Body body) {
  const PoolAxis::Range down = pooling.rows.Taps(at.y);
  const PoolAxis::Range across = pooling.columns.Taps(at.x);
  for (int64_t row = down.begin; row < down.end; ++row) {
    for (int64_t column = across.begin; column < across.end; ++column) {
      const int64_t pixel = pooling.InputAt(at.image, pooling.rows.Position(at.y, row),
                                            pooling.columns.Position(at.x, column));
      body(pixel + at.channel, pooling.Tap(row, column));
    }
  }
}

// Sets each element of `result` to the sum of share(offset of a window's result, its y, its x, tap)
// over the taps that lie on it.
template <typename T, typename Share>
__device__ void CollectShares(const Pooling& pooling, T* result, Share share) {
  for (int64_t i = ThreadInGrid(); i < pooling.input_size(); i += ThreadsInGrid()) {
    const PixelPlace at(i, pooling.rows.input, pooling.columns.input, pooling.channels);
    const PoolAxis::Range down = pooling.rows.WindowsOver(at.y);
    const PoolAxis::Range across = pooling.columns.WindowsOver(at.x);
    T sum = 0;
    for (int64_t y = down.begin; y < down.end; ++y) {
      for (int64_t x = across.begin; x < across.end; ++x) {
        const int64_t row = pooling.rows.TapAt(y, at.y);
        const int64_t column = pooling.columns.TapAt(x, at.x);
        if (row < 0 || column < 0) continue;
        sum += share(pooling.OutputAt(at.image, y, x) + at.channel, y, x, pooling.Tap(row, column));
      }
    }
    result[i] = sum;
  }
}

// `taps` may be null.
template <typename T, typename Tap>
__global__ void MaxPoolKernel(Pooling pooling, const T* x, T* result, Tap* taps) {
  for (int64_t i = ThreadInGrid(); i < pooling.output_size(); i += ThreadsInGrid()) {
    const PixelPlace at(i, pooling.rows.output, pooling.columns.output, pooling.channels);
    T best = 0;
    int64_t best_tap = -1;
    ForEachTapOfWindow(pooling, at, [&](int64_t offset, int64_t tap) {
      const T value = x[offset];
      if (best_tap >= 0 && !(value > best || std::isnan(value))) return;
      best = value;
      best_tap = tap;
    });
    result[i] = best;
    if (taps != nullptr) taps[i] = static_cast<Tap>(best_tap);
  }
}

template <typename T, typename Tap>
__global__ void MaxPoolGradientKernel(Pooling pooling, const T* gradient, const Tap* taps,
                                      T* result) {
  CollectShares(pooling, result, [&](int64_t offset, int64_t /*y*/, int64_t /*x*/, int64_t tap) {
    return taps[offset] == tap ? gradient[offset] : 0;
  });
}

template <typename T>
__global__ void AveragePoolKernel(Pooling pooling, const T* x, T* result) {
  for (int64_t i = ThreadInGrid(); i < pooling.output_size(); i += ThreadsInGrid()) {
    const PixelPlace at(i, pooling.rows.output, pooling.columns.output, pooling.channels);
    T sum = 0;
    ForEachTapOfWindow(pooling, at, [&](int64_t offset, int64_t /*tap*/) { sum += x[offset]; });
    result[i] = sum / static_cast<T>(pooling.Divisor(at.y, at.x));
  }
}

template <typename T>
__global__ void AveragePoolGradientKernel(Pooling pooling, const T* gradient, T* result) {
  CollectShares(pooling, result, [&](int64_t offset, int64_t y, int64_t x, int64_t /*tap*/) {
    return gradient[offset] / static_cast<T>(pooling.Divisor(y, x));
  });
}

// Calls `visit.operator()<T, Tap>()` with the types of the values and of the taps.
template <typename Visitor>
void VisitMaxPool(DType values, DType taps, const Visitor& visit) {
  VisitFloating(values, [&]<typename T>() {
    if (taps == DType::kInt32) return visit.template operator()<T, int32_t>();
    return visit.template operator()<T, uint8_t>();
  });
}

}  // namespace

void MaxPoolOp::Run(const CudaCall& call) const {
  const TensorView& x = call.inputs[0];
  const TensorView taps = notes_taps ? call.outputs[1] : TensorView();
  VisitMaxPool(x.dtype, taps.dtype, [&]<typename T, typename Tap>() {
    LaunchForEachResult(call, MaxPoolKernel<T, Tap>, window.Over(x.shape), x.As<const T>(),
                        call.outputs[0].As<T>(), taps.As<Tap>());
  });
}

void MaxPoolGradientOp::Run(const CudaCall& call, const Epilogue& epilogue) const {
  VisitMaxPool(call.inputs[0].dtype, call.inputs[1].dtype, [&]<typename T, typename Tap>() {
    LaunchForEachResult(call, MaxPoolGradientKernel<T, Tap>, window.Over(input_shape),
                        call.inputs[0].As<const T>(), call.inputs[1].As<const Tap>(),
                        call.outputs[0].As<T>());
  });
  epilogue.Apply(call);
}

void AveragePoolOp::Run(const CudaCall& call) const {
  const TensorView& x = call.inputs[0];
  VisitFloating(x.dtype, [&]<typename T>() {
    LaunchForEachResult(call, AveragePoolKernel<T>, window.Over(x.shape), x.As<const T>(),
                        call.outputs[0].As<T>());
  });
}

void AveragePoolGradientOp::Run(const CudaCall& call) const {
  VisitFloating(call.inputs[0].dtype, [&]<typename T>() {
    LaunchForEachResult(call, AveragePoolGradientKernel<T>, pool.window.Over(input_shape),
                        call.inputs[0].As<const T>(), call.outputs[0].As<T>());
  });
}

void UpsampleOp::Run(const CudaCall& call) const {
  AveragePoolGradientOp(sum, call.outputs[0].shape).Run(call);
}

}  // namespace tally::internal
