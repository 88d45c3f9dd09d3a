#include "tally/backend/cuda/quad.cuh"
#include "tally/ops/update/clip_op.h"

namespace tally::internal {
namespace {

__global__ void ClipNormKernel(double max_norm, const double* norm, int64_t size,
                               const float* gradient, float* result) {
  const double scale = ClipNormOp::Scale(max_norm, *norm);
  if (scale == 1 && result == gradient) return;
  ForEachQuadInGrid(size, [&](int64_t first, int64_t left) {
    Quad<float> values = LoadQuad(gradient + first, left);
    for (int i = 0; i < kQuadSize; ++i) values[i] = static_cast<float>(values[i] * scale);
    StoreQuad(values, result + first, left);
  });
}

}  // namespace

void ClipNormOp::Run(const CudaCall& call) const {
  const TensorView& result = call.outputs[0];
  if (result.size() == 0) return;
  LaunchKernel(call, ClipNormKernel, BlocksFor(QuadsIn(result.size())), kBlockThreads, max_norm,
               call.inputs[1].As<const double>(), result.size(), call.inputs[0].As<const float>(),
               result.As<float>());
}

}  // namespace tally::internal
