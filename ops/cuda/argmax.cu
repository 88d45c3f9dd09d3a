#include <cmath>
#include <type_traits>

#include "tally/backend/cuda/threads.cuh"
#include "tally/ops/reduce_op.h"
#include "tally/ops/shape_rules.h"

namespace tally::internal {
namespace {

template <typename T>
struct Contender {
  T value;
  int64_t index;
};

// NaN exceeds every number.
template <typename T>
__device__ bool Exceeds(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(a)) return !std::isnan(b);
  }
  return a > b;
}

template <typename T>
__global__ void ArgMaxKernel(const T* x, AxisSplit split, Teams teams, int64_t* results) {
  const auto winner = [](Contender<T> a, Contender<T> b) {
    const bool second = a.index < b.index ? Exceeds(b.value, a.value) : !Exceeds(a.value, b.value);
    return Contender<T>{second ? b.value : a.value, second ? b.index : a.index};
  };
  const int64_t size = split.outer * split.inner;
  const int64_t per_block = teams.per_block();
  for (int64_t first = blockIdx.x * per_block; first < size; first += gridDim.x * per_block) {
    const int64_t result = first + TeamInBlock(teams);
    Contender<T> best{};
    if (result < size) {
      const T* line = x + result / split.inner * split.length * split.inner + result % split.inner;
      best.value = line[0];
      for (int64_t i = PlaceInTeam(teams); i < split.length; i += teams.size) {
        best = winner(best, {line[i * split.inner], i});
      }
    }
    best = CombineInTeam(teams, best, winner);
    if (result < size && PlaceInTeam(teams) == 0) results[result] = best.index;
  }
}

}  // namespace

void ArgMaxOp::Run(const CudaCall& call) const {
  const TensorView& x = call.inputs[0];
  const TensorView& result = call.outputs[0];
  if (result.size() == 0) return;
  const AxisSplit split(x.shape, axis);
  const Teams teams = split.inner == 1 ? Teams::AlongRows(split.length)
                                       : Teams::AlongColumns(split.length, split.inner);
  VisitDType(x.dtype, [&]<typename T>() {
    LaunchKernel(call, ArgMaxKernel<T>, BlocksFor(result.size(), teams.per_block()), kBlockThreads,
                 x.As<const T>(), split, teams, result.As<int64_t>());
  });
}

}  // namespace tally::internal
