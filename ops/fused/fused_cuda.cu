#include "tally/backend/cuda/map.cuh"
#include "tally/ops/fused/chain.cuh"
#include "tally/ops/fused/fused_op.h"

namespace tally::internal {

void Chain::Run(const CudaCall& call) const {
  const AnyChain chain(*this);
  if (call.inputs.size() == 1) return MapElements<float, float, 1>(call, chain);
  if (call.inputs.size() == 2) return MapElements<float, float, 2>(call, chain);
  MapElements<float, float, kMaxInputs>(call, chain);
}

void FinishedOp::Run(const CudaCall& call) const { Produce(call); }

}  // namespace tally::internal
