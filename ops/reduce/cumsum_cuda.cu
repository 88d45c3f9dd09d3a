#include <algorithm>

#include "tally/backend/cuda/threads.cuh"
#include "tally/ops/common/shape_rules.h"
#include "tally/ops/reduce/cumsum_op.h"

namespace tally::internal {
namespace {

// A team takes a line, and each member a piece of that. It adds its piece up, and then runs through
// it again, from the sum of the pieces before it.
template <typename T>
__global__ void CumSumKernel(const T* x, AxisSplit split, Teams teams, bool reverse,
                             CumSumOp::Result<T>* result) {
  using Total = CumSumOp::Total<T>;
  __shared__ Total pieces[kBlockThreads];
  const int64_t lines = split.outer * split.inner;
  const int64_t piece = DivideUp(split.length, teams.size);
  const int place = PlaceInTeam(teams);
  for (int64_t first = int64_t{blockIdx.x} * teams.per_block(); first < lines;
       first += int64_t{gridDim.x} * teams.per_block()) {
    const int64_t line = first + TeamInBlock(teams);
    const int64_t start = line / split.inner * split.length * split.inner + line % split.inner;
    const auto at = [&](int64_t j) {
      return start + (reverse ? split.length - 1 - j : j) * split.inner;
    };
    const int64_t begin = place * piece;
    const int64_t end = line < lines ? std::min(begin + piece, split.length) : 0;

    Total total = 0;
    for (int64_t j = begin; j < end; ++j) total += static_cast<Total>(x[at(j)]);
    pieces[threadIdx.x] = total;
    __syncthreads();
    total = 0;
    for (int back = place; back > 0; --back) total += pieces[threadIdx.x - back * teams.spacing];
    for (int64_t j = begin; j < end; ++j) {
      total += static_cast<Total>(x[at(j)]);
      result[at(j)] = static_cast<CumSumOp::Result<T>>(total);
    }
    __syncthreads();  // The next lines write `pieces` again.
  }
}

}  // namespace

void CumSumOp::Run(const CudaCall& call) const {
  const TensorView& x = call.inputs[0];
  if (x.size() == 0) return;
  const AxisSplit split(x.shape, axis);
  const Teams teams = Teams::AlongColumns(QuadsIn(split.length), split.inner);
  VisitOrdered(x.dtype, [&]<typename T>() {
    LaunchKernel(call, CumSumKernel<T>, BlocksFor(split.outer * split.inner, teams.per_block()),
                 kBlockThreads, x.As<const T>(), split, teams, reverse,
                 call.outputs[0].As<Result<T>>());
  });
}

}  // namespace tally::internal
