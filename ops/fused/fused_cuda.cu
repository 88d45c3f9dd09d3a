#include "tally/ops/fused/chain.cuh"
#include "tally/ops/fused/fused_op.h"

namespace tally::internal {
namespace {

__global__ void ChainKernel(int64_t size, GpuChain chain) {
  ForEachQuadInGrid(size, [&](int64_t first, int64_t left) { chain.Apply({}, first, left); });
}

}  // namespace

void ChainOp::Run(const CudaCall& call) const {
  const TensorView& result = call.outputs[0];
  if (result.size() == 0) return;
  const LoopNest nest(result, call.inputs);
  LaunchKernel(call, ChainKernel, BlocksFor(QuadsIn(result.size())), kBlockThreads, result.size(),
               GpuChain({&chain_, &nest, OperandsOf(result, call.inputs)}));
}

void Epilogue::Apply(const CudaCall& call) const {
  const int64_t size = call.outputs[0].size();
  if (empty() || size == 0) return;
  LaunchKernel(call, ChainKernel, BlocksFor(QuadsIn(size)), kBlockThreads, size,
               GpuChain({chain, nest, operands}));
}

void EpilogueOp::Run(const CudaCall& call) const { Produce(call); }

}  // namespace tally::internal
