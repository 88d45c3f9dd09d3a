#include <type_traits>

#include "tally/ops/reduce/reduce_op.h"
#include "tally/ops/reduce/sum.cuh"

namespace tally::internal {
namespace {

void SumOrAverage(const CudaCall& call, AxisSet axes, bool mean) {
  if (call.outputs[0].size() == 0) return;
  const TensorView& x = call.inputs[0];
  const GpuSumPlan plan(x, axes);
  const double divisor = mean ? static_cast<double>(plan.terms.size()) : 1;
  VisitDType(x.dtype, [&]<typename T>() {
    using Result = std::conditional_t<std::is_floating_point_v<T>, T, int64_t>;
    LaunchSum<T, Result>(call, x.As<T>(), plan, divisor);
  });
}

}  // namespace

void SumOp::Run(const CudaCall& call) const { SumOrAverage(call, axes, /*mean=*/false); }

void MeanOp::Run(const CudaCall& call) const { SumOrAverage(call, sum.axes, /*mean=*/true); }

}  // namespace tally::internal
