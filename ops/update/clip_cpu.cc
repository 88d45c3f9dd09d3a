#include <algorithm>

#include "tally/backend/cpu/cpu_call.h"
#include "tally/ops/update/clip_op.h"

namespace tally::internal {

void ClipNormOp::Run(const CpuCall& call) const {
  const double scale = Scale(max_norm, *call.inputs[1].As<double>());
  const auto* gradient = call.inputs[0].As<float>();
  auto* result = call.outputs[0].As<float>();
  if (scale == 1 && result == gradient) return;
  call.parallel.ForRanges(call.outputs[0].size(), kTaskElements, [&](int64_t begin, int64_t end) {
    std::transform(gradient + begin, gradient + end, result + begin,
                   [scale](float value) { return static_cast<float>(value * scale); });
  });
}

}  // namespace tally::internal
