#include "tally/backend/cpu/cpu_call.h"
#include "tally/ops/movement/arrange_op.h"

namespace tally::internal {

void PadOp::Run(const CpuCall& call) const { FillAndCopy(call); }

void FlipOp::Run(const CpuCall& call) const {
  RunOn(CopyOp(call.inputs[0].dtype), call, {Backwards(call.inputs[0])}, call.outputs[0]);
}

}  // namespace tally::internal
