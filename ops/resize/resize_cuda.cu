#include "tally/ops/pool/pixels.cuh"
#include "tally/ops/resize/resize_op.h"

namespace tally::internal {
namespace {

template <typename T>
__global__ void AdaptiveArgMaxKernel(Resizing resizing, const T* x, int64_t* maxima) {
  const int64_t size = resizing.OutputAt(resizing.batch, 0, 0);
  for (int64_t i = ThreadInGrid(); i < size; i += ThreadsInGrid()) {
    const PixelPlace at(i, resizing.rows.output, resizing.columns.output, resizing.channels);
    maxima[i] =
        resizing.PixelOfMaximum(x + resizing.InputAt(at.image, 0, 0) + at.channel,
                                resizing.rows.WindowOf(at.y), resizing.columns.WindowOf(at.x));
  }
}

// In both of these, `maxima` may be null.
template <typename T>
__global__ void ResizeKernel(Resizing resizing, const T* x, const int64_t* maxima, T* result) {
  const int64_t size = resizing.OutputAt(resizing.batch, 0, 0);
  for (int64_t i = ThreadInGrid(); i < size; i += ThreadsInGrid()) {
    const PixelPlace at(i, resizing.rows.output, resizing.columns.output, resizing.channels);
    const T* pixels = x + resizing.InputAt(at.image, 0, 0) + at.channel;
    if (maxima != nullptr) {
      result[i] = pixels[maxima[i] * resizing.channels];
      continue;
    }
    const ResizeAxis::Window down = resizing.rows.WindowOf(at.y);
    const ResizeAxis::Window across = resizing.columns.WindowOf(at.x);
    T sum = 0;
    for (int64_t row = down.begin; row < down.end; ++row) {
      for (int64_t column = across.begin; column < across.end; ++column) {
        sum += static_cast<T>(down.Weight(row) * across.Weight(column)) *
               pixels[resizing.InputAt(0, row, column)];
      }
    }
    result[i] = sum;
  }
}

template <typename T>
__global__ void TransposedResizeKernel(Resizing resizing, const T* gradient, const int64_t* maxima,
                                       T* result) {
  const int64_t size = resizing.InputAt(resizing.batch, 0, 0);
  for (int64_t i = ThreadInGrid(); i < size; i += ThreadsInGrid()) {
    const PixelPlace at(i, resizing.rows.input, resizing.columns.input, resizing.channels);
    T sum = 0;
    resizing.rows.ForEachWindowOver(at.y, [&](int64_t y, double down) {
      resizing.columns.ForEachWindowOver(at.x, [&](int64_t x, double across) {
        const int64_t offset = resizing.OutputAt(at.image, y, x) + at.channel;
        if (maxima == nullptr) {
          sum += static_cast<T>(down * across) * gradient[offset];
        } else if (maxima[offset] == resizing.Pixel(at.y, at.x)) {
          sum += gradient[offset];
        }
      });
    });
    result[i] = sum;
  }
}

}  // namespace

void AdaptiveArgMaxOp::Run(const CudaCall& call) const {
  const TensorView& x = call.inputs[0];
  VisitFloating(x.dtype, [&]<typename T>() {
    LaunchForEachResult(call, AdaptiveArgMaxKernel<T>,
                        Resizing(ResizeMethod::kMaximum, x.shape, call.outputs[0].shape),
                        x.As<const T>(), call.outputs[0].As<int64_t>());
  });
}

void ResizeOp::Run(const CudaCall& call) const {
  const TensorView& x = call.inputs[0];
  VisitFloating(x.dtype, [&]<typename T>() {
    T* result = call.outputs[0].As<T>();
    if (transposed) {
      return LaunchForEachResult(call, TransposedResizeKernel<T>, Describe(call), x.As<const T>(),
                                 Maxima(call), result);
    }
    LaunchForEachResult(call, ResizeKernel<T>, Describe(call), x.As<const T>(), Maxima(call),
                        result);
  });
}

}  // namespace tally::internal
