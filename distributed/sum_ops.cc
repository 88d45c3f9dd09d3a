#include "tally/distributed/sum_ops.h"

#include "tally/backend/cpu/cpu_call.h"

namespace tally::internal {

void StartSumOp::Run(const CpuCall& call) const {
  const std::shared_ptr<Channel> open = Open();
  const TensorView& bucket = call.outputs[1];
  open->under_way.push_back(open->group.Sum(what, std::span(bucket.As<float>(), bucket.size())));
}

void FinishSumsOp::Run(const CpuCall& /*call*/) const {
  const std::shared_ptr<Channel> open = Open();
  for (std::future<void>& sum : std::exchange(open->under_way, {})) sum.get();
}

}  // namespace tally::internal
