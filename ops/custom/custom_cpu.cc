#include "tally/backend/cpu/cpu_call.h"
#include "tally/ops/custom/custom_op.h"

namespace tally::internal {

void CustomOp::Launch(const CpuCall& call) const {
  CallUserCode(*custom_, *call.label,
               [&] { custom_->Run(KernelArrays(call, has_key(), &call.parallel)); });
}

}  // namespace tally::internal
