#include <algorithm>

#include "tally/backend/cuda/quad.cuh"
#include "tally/ops/cuda/indices.cuh"
#include "tally/ops/gather_op.h"
#include "tally/ops/shape_rules.h"

namespace tally::internal {
namespace {

// A bad index picks zeros.
template <typename T>
__global__ void GatherKernel(const T* x, AxisSplit split, CheckedIndices indices, T* result) {
  indices.ReportFirstBad();
  const int64_t slice_quads = QuadsIn(split.inner);
  const int64_t quads = split.outer * indices.size() * slice_quads;
  for (int64_t quad = ThreadInGrid(); quad < quads; quad += ThreadsInGrid()) {
    const int64_t slice = quad / slice_quads;
    const int64_t column = quad % slice_quads * kQuadSize;
    const int64_t index = indices[slice % indices.size()];
    const int64_t source = slice / indices.size() * split.length + index;
    const int64_t left = split.inner - column;
    Quad<T> values{};
    if (index != CheckedIndices::kBad) values = LoadQuad(x + source * split.inner + column, left);
    StoreQuad(values, result + slice * split.inner + column, left);
  }
}

// A block's task is a tile of the result: a range of slices, in which each team owns some slices,
// and each member a quad of those. No two threads add to one element, so the order is the CPU's.
struct ScatterPlan {
  explicit ScatterPlan(const AxisSplit& split)
      : split(split), teams{.size = ThreadsFor(QuadsIn(split.inner), kBlockThreads)} {
    if (split.outer * split.length * split.inner == 0) return;
    tiles_across = DivideUp(QuadsIn(split.inner), teams.size);
    const int64_t wanted_down = DivideUp(kMaxBlocks / 2, split.outer * tiles_across);
    tile_slices = std::max<int64_t>(DivideUp(split.length, wanted_down), teams.per_block());
    tiles_down = DivideUp(split.length, tile_slices);
    tiles = split.outer * tiles_down * tiles_across;
  }

  AxisSplit split;
  Teams teams;
  int64_t tile_slices = 0;
  int64_t tiles_across = 0;
  int64_t tiles_down = 0;
  int64_t tiles = 0;
};

struct Headcount {
  int before;  // Among the threads with lower numbers.
  int total;
};

// Counts the block's threads for which `condition` holds. Calls must have a barrier between them.
__device__ Headcount CountInBlock(bool condition) {
  Headcount in_warp{0, condition ? 1 : 0};
  for (int mask = 1; mask < kWarpThreads; mask *= 2) {
    const int others = Exchange(in_warp.total, mask);
    if ((threadIdx.x & mask) != 0) in_warp.before += others;
    in_warp.total += others;
  }
  __shared__ int totals[kBlockThreads / kWarpThreads];
  const int warp = threadIdx.x / kWarpThreads;
  if (threadIdx.x % kWarpThreads == 0) totals[warp] = in_warp.total;
  __syncthreads();
  Headcount in_block{in_warp.before, 0};
  for (int i = 0; i < kBlockThreads / kWarpThreads; ++i) {
    if (i < warp) in_block.before += totals[i];
    in_block.total += totals[i];
  }
  return in_block;
}

// Has every thread of the block call body(position, index) for each index in [begin, end), in
// order.
template <typename Body>
__device__ void ForEachIndexWithin(const CheckedIndices& indices, int64_t begin, int64_t end,
                                   Body body) {
  __shared__ int64_t positions[kBlockThreads];
  __shared__ int64_t found[kBlockThreads];
  for (int64_t first = 0; first < indices.size(); first += kBlockThreads) {
    const int64_t position = first + threadIdx.x;
    const int64_t index = position < indices.size() ? indices[position] : CheckedIndices::kBad;
    const bool within = index >= begin && index < end;
    const Headcount count = CountInBlock(within);
    if (within) {
      positions[count.before] = position;
      found[count.before] = index;
    }
    __syncthreads();
    for (int i = 0; i < count.total; ++i) body(positions[i], found[i]);
  }
}

template <typename T>
__global__ void GatherGradientKernel(const T* gradient, ScatterPlan plan, CheckedIndices indices,
                                     T* result) {
  indices.ReportFirstBad();
  const int64_t width = plan.split.inner;
  const int team = TeamInBlock(plan.teams);
  const int teams = plan.teams.per_block();
  for (int64_t tile = blockIdx.x; tile < plan.tiles; tile += gridDim.x) {
    const int64_t outer = tile / plan.tiles_across / plan.tiles_down;
    const int64_t begin = tile / plan.tiles_across % plan.tiles_down * plan.tile_slices;
    const int64_t end = std::min(begin + plan.tile_slices, plan.split.length);
    const int64_t column =
        (tile % plan.tiles_across * plan.teams.size + PlaceInTeam(plan.teams)) * kQuadSize;
    const int64_t left = width - column;
    const auto sums_of = [&](int64_t slice) {
      return result + (outer * plan.split.length + slice) * width + column;
    };

    for (int64_t slice = begin + team; slice < end && left > 0; slice += teams) {
      StoreQuad(Quad<T>{}, sums_of(slice), left);
    }
    ForEachIndexWithin(indices, begin, end, [&](int64_t position, int64_t slice) {
      if (left <= 0 || ((slice - begin) & (teams - 1)) != team) return;
      const Quad<T> terms =
          LoadQuad(gradient + (outer * indices.size() + position) * width + column, left);
      Quad<T> sums = LoadQuad(sums_of(slice), left);
      for (int i = 0; i < kQuadSize; ++i) sums[i] += terms[i];
      StoreQuad(sums, sums_of(slice), left);
    });
  }
}

}  // namespace

// Indices are checked even where the result is empty.
void GatherOp::Run(const CudaCall& call) const {
  const TensorView& x = call.inputs[0];
  const AxisSplit split(x.shape, axis);
  const CheckedIndices indices(call, LowestIndex(split.length), split.length);
  if (indices.size() == 0) return;
  const unsigned blocks = BlocksFor(split.outer * indices.size() * QuadsIn(split.inner));
  VisitDType(x.dtype, [&]<typename T>() {
    LaunchKernel(call, GatherKernel<T>, blocks, kBlockThreads, x.As<const T>(), split, indices,
                 call.outputs[0].As<T>());
  });
}

void GatherGradientOp::Run(const CudaCall& call) const {
  const ScatterPlan plan(AxisSplit(shape, axis));
  const CheckedIndices indices(call, -plan.split.length, plan.split.length);
  if (indices.size() == 0 && plan.tiles == 0) return;
  VisitFloating(call.outputs[0].dtype, [&]<typename T>() {
    LaunchKernel(call, GatherGradientKernel<T>, BlocksFor(plan.tiles, 1), kBlockThreads,
                 call.inputs[0].As<const T>(), plan, indices, call.outputs[0].As<T>());
  });
}

}  // namespace tally::internal
