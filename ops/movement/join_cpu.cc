#include "tally/backend/cpu/cpu_call.h"
#include "tally/imperative/builtin/basic_ops.h"
#include "tally/ops/movement/join_op.h"

namespace tally::internal {

void JoinOp::Run(const CpuCall& call) const {
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    RunOn(CopyOp(call.outputs[0].dtype), call, {call.inputs[i]}, Destination(call, i));
  }
}

}  // namespace tally::internal
