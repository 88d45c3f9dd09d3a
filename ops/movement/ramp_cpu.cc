#include "tally/backend/cpu/cpu_call.h"
#include "tally/ops/movement/ramp_op.h"

namespace tally::internal {

void RampOp::Run(const CpuCall& call) const {
  VisitOrdered(dtype, [&]<typename T>() {
    T* const result = call.outputs[0].As<T>();
    call.parallel.ForRanges(ramp.count, kTaskElements, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) result[i] = ramp.At<T>(i);
    });
  });
}

}  // namespace tally::internal
