#include <cstddef>

#include "tally/backend/cpu/strided_loop.h"
#include "tally/imperative/builtin/basic_ops.h"
#include "tally/ops/update/rule_op.h"

namespace tally::internal {

void LearningRateOp::Run(const CpuCall& call) {
  *call.outputs[0].As<float>() = static_cast<float>(call.step.learning_rate);
}

void CommitOp::Run(const CpuCall& call) {
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    RunOn(CopyOp(call.outputs[i].dtype), call, {call.inputs[i]}, call.outputs[i]);
  }
}

}  // namespace tally::internal
