#include "tally/backend/cuda/map.cuh"
#include "tally/imperative/mixed/mixed_op.h"
#include "tally/imperative/mixed/widening.h"

namespace tally::internal {
namespace {

struct RoundingToBFloat16 {
  __device__ float operator()(float value) const { return static_cast<float>(BFloat16(value)); }
};

}  // namespace

void CopyRounded(const CudaCall& call, const TensorView& from, const TensorView& to) {
  CudaCall copy = call;
  copy.inputs = {&from, 1};
  copy.outputs = {&to, 1};
  MapElements<float, float, 1>(copy, RoundingToBFloat16());
}

void Widening::Run(const CudaCall& call) const { RunPart(call, 0, call.workspace.data()); }

void MixedOp::Run(const CudaCall& call) const {
  if (widens()) return Widening::Of(*inner_, rounded_, call, /*on_gpu=*/true).Run(call);
  (chain_ ? chain_ : inner_)->Launch(call);
}

}  // namespace tally::internal
