#include "tally/ops/norm/channel_sums.cuh"
#include "tally/ops/norm/group_norm_op.h"

namespace tally::internal {
namespace {

template <typename T>
struct GroupMomentsSummand {
  // `index` runs through one group after another.
  __device__ TwoSums<double> Terms(int64_t index, int64_t /*outer*/, int64_t group) const {
    const GroupLayout& layout = arrays.layout;
    const int64_t i = index - group * layout.group_size();
    const int64_t offset =
        layout.channels_last ? layout.Offset(group * layout.group_planes + i % layout.group_planes,
                                             i / layout.group_planes)
                             : index;
    const double distance = arrays.x[offset] - arrays.Origin(group);
    return {distance, distance * distance};
  }
  __device__ void Finish(int64_t group, TwoSums<double> sums) const { arrays.Finish(group, sums); }

  GroupNormArrays<T> arrays;
};

template <typename T>
__global__ void GroupNormKernel(GroupNormArrays<T> arrays, T* result) {
  const GroupLayout& layout = arrays.layout;
  for (int64_t i = ThreadInGrid(); i < layout.planes * layout.pixels; i += ThreadsInGrid()) {
    const int64_t plane = layout.PlaneAt(i);
    const int64_t channel = plane % layout.channels;
    const T* statistics = arrays.statistics + 2 * (plane / layout.group_planes);
    result[i] = (arrays.x[i] - statistics[0]) * (statistics[1] * arrays.weight[channel]) +
                arrays.bias[channel];
  }
}

template <typename T>
struct PlaneGradientSummand {
  // With channels last, the outer index of the layout's PlaneSplit is the pixel.
  __device__ TwoSums<double> Terms(int64_t index, int64_t outer, int64_t plane) const {
    const int64_t offset = layout.channels_last ? layout.Offset(plane, outer) : index;
    const T mean = statistics[2 * (plane / layout.group_planes)];
    return {gradient[offset], gradient[offset] * (x[offset] - mean)};
  }
  __device__ void Finish(int64_t plane, TwoSums<double> sums) const {
    plain[plane] = static_cast<T>(sums.first);
    products[plane] =
        static_cast<T>(sums.second * statistics[2 * (plane / layout.group_planes) + 1]);
  }

  GroupLayout layout;
  const T* gradient;
  const T* x;
  const T* statistics;
  T* plain;
  T* products;
};

template <typename T>
__global__ void GroupNormGradientKernel(GroupNormGradientArrays<T> arrays, T* result) {
  const GroupLayout& layout = arrays.layout;
  for (int64_t i = ThreadInGrid(); i < layout.planes * layout.pixels; i += ThreadsInGrid()) {
    result[i] = arrays.RuleOf(layout.PlaneAt(i))(arrays.gradient[i], arrays.x[i]);
  }
}

}  // namespace

void GroupNormOp::Run(const CudaCall& call) const {
  const TensorView& x = call.inputs[0];
  if (x.size() == 0) return;
  const GroupLayout layout(x, groups);
  VisitFloating(x.dtype, [&]<typename T>() {
    const GroupNormArrays<T> arrays(call, layout, epsilon);
    SumChannels(call, layout.GroupSplit(), GroupMomentsSummand<T>{arrays});
    LaunchKernel(call, GroupNormKernel<T>, BlocksFor(x.size()), kBlockThreads, arrays,
                 call.outputs[0].As<T>());
  });
}

void GroupNormSumsOp::Run(const CudaCall& call) const {
  const GroupLayout layout = LayoutOf(call.inputs[kX], call.inputs[kStatistics]);
  VisitFloating(call.inputs[kX].dtype, [&]<typename T>() {
    SumChannels(call, layout.PlaneSplit(),
                PlaneGradientSummand<T>{layout, call.inputs[kGradient].As<T>(),
                                        call.inputs[kX].As<T>(), call.inputs[kStatistics].As<T>(),
                                        call.outputs[0].As<T>(), call.outputs[1].As<T>()});
  });
}

void GroupNormGradientOp::Run(const CudaCall& call) const {
  const TensorView& result = call.outputs[0];
  if (result.size() == 0) return;
  VisitFloating(result.dtype, [&]<typename T>() {
    LaunchKernel(call, GroupNormGradientKernel<T>, BlocksFor(result.size()), kBlockThreads,
                 GroupNormGradientArrays<T>(call), result.As<T>());
  });
}

}  // namespace tally::internal
