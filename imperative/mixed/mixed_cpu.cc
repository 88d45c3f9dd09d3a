#include "tally/backend/cpu/simd/convert.h"
#include "tally/backend/cpu/strided_loop.h"
#include "tally/imperative/mixed/mixed_op.h"
#include "tally/imperative/mixed/widening.h"

namespace tally::internal {

void CopyRounded(const CpuCall& call, const TensorView& from, const TensorView& to) {
  CpuCall copy = call;
  copy.inputs = {&from, 1};
  copy.outputs = {&to, 1};
  ForEachRun(copy, [](const ContiguousRun& run) {
    RoundFloats(static_cast<const float*>(run.inputs[0]), run.size,
                static_cast<float*>(run.output));
  });
}

void MixedOp::Launch(const CpuCall& call) const {
  if (widens()) return Widening::Of(*inner_, rounded_, call, /*on_gpu=*/false).Run(call);
  (chain_ ? chain_ : inner_)->Launch(call);
}

}  // namespace tally::internal
