#include "tally/backend/cpu/cpu_call.h"
#include "tally/imperative/builtin/basic_ops.h"
#include "tally/ops/movement/join_op.h"

namespace tally::internal {

void JoinOp::Run(const CpuCall& call) const {
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const TensorView part = Destination(call, i);
    CpuCall copy = call;
    copy.inputs = call.inputs.subspan(i, 1);
    copy.outputs = {&part, 1};
    CopyOp(part.dtype).Run(copy);
  }
}

}  // namespace tally::internal
