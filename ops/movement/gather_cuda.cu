#include <algorithm>

#include "tally/backend/cuda/quad.cuh"
#include "tally/imperative/builtin/basic_ops.h"
#include "tally/ops/common/indices.cuh"
#include "tally/ops/common/shape_rules.h"
#include "tally/ops/movement/gather_op.h"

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

// One thread's part in a tile.
struct ScatterTile {
  __device__ ScatterTile(const ScatterPlan& plan, int64_t tile)
      : outer(tile / plan.tiles_across / plan.tiles_down),
        begin(tile / plan.tiles_across % plan.tiles_down * plan.tile_slices),
        end(std::min(begin + plan.tile_slices, plan.split.length)),
        column((tile % plan.tiles_across * plan.teams.size + PlaceInTeam(plan.teams)) * kQuadSize),
        left(plan.split.inner - column),
        team(TeamInBlock(plan.teams)),
        teams(plan.teams.per_block()) {}

  __device__ bool Owns(int64_t slice) const {
    return left > 0 && ((slice - begin) & (teams - 1)) == team;
  }

  int64_t outer;
  int64_t begin;
  int64_t end;
  int64_t column;
  int64_t left;
  int team;
  int teams;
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
                                     bool clears, T* result) {
  indices.ReportFirstBad();
  const int64_t width = plan.split.inner;
  for (int64_t number = blockIdx.x; number < plan.tiles; number += gridDim.x) {
    const ScatterTile tile(plan, number);
    const int64_t left = tile.left;
    const auto sums_of = [&](int64_t slice) {
      return result + (tile.outer * plan.split.length + slice) * width + tile.column;
    };

    for (int64_t slice = tile.begin + tile.team; clears && slice < tile.end && left > 0;
         slice += tile.teams) {
      StoreQuad(Quad<T>{}, sums_of(slice), left);
    }
    ForEachIndexWithin(indices, tile.begin, tile.end, [&](int64_t position, int64_t slice) {
      if (!tile.Owns(slice)) return;
      const Quad<T> terms =
          LoadQuad(gradient + (tile.outer * indices.size() + position) * width + tile.column, left);
      Quad<T> sums = LoadQuad(sums_of(slice), left);
      for (int i = 0; i < kQuadSize; ++i) sums[i] += terms[i];
      StoreQuad(sums, sums_of(slice), left);
    });
  }
}

// One thread writes each element, in the order of the indices, so the last of equal ones wins.
template <typename T>
__global__ void SetRowsKernel(const T* rows, ScatterPlan plan, CheckedIndices indices,
                              FaultFlag fault, int64_t row_stride, AxisWalk walk, T* x) {
  if (fault.IsRaised()) return;
  for (int64_t number = blockIdx.x; number < plan.tiles; number += gridDim.x) {
    const ScatterTile tile(plan, number);
    ForEachIndexWithin(indices, tile.begin, tile.end, [&](int64_t position, int64_t row) {
      if (!tile.Owns(row)) return;
      const Quad<T> values = LoadQuad(rows + position * walk.size() + tile.column, tile.left);
      for (int i = 0; i < kQuadSize; ++i) {
        if (i < tile.left) x[row * row_stride + walk.Offset(tile.column + i)] = values[i];
      }
    });
  }
}

template <typename T>
__global__ void OneHotKernel(CheckedIndices labels, int64_t classes, T* result) {
  labels.ReportFirstBad();
  for (int64_t i = ThreadInGrid(); i < labels.size() * classes; i += ThreadsInGrid()) {
    result[i] = labels[i / classes] == i % classes ? 1 : 0;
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
  const CheckedIndices indices(call, -plan.split.length, plan.split.length, /*input=*/1, padding);
  if (indices.size() == 0 && plan.tiles == 0) return;
  const bool clears = !StartFromSum(call, kSum);
  VisitFloating(call.outputs[0].dtype, [&]<typename T>() {
    LaunchKernel(call, GatherGradientKernel<T>, BlocksFor(plan.tiles, 1), kBlockThreads,
                 call.inputs[0].As<const T>(), plan, indices, clears, call.outputs[0].As<T>());
  });
}

// All the indices are checked before the first row changes.
void SetRowsOp::Run(const CudaCall& call) const {
  const TensorView& x = call.outputs[0];
  const CheckedIndices indices(call, -x.shape[0], x.shape[0]);
  if (indices.size() == 0) return;
  LaunchIndexCheck(call, indices);
  const ScatterPlan plan(AxisSplit(x.shape, 0));
  VisitDType(x.dtype, [&]<typename T>() {
    LaunchKernel(call, SetRowsKernel<T>, BlocksFor(plan.tiles, 1), kBlockThreads,
                 call.inputs[0].As<const T>(), plan, indices, call.fault, x.strides[0],
                 WalkOfRow(x), x.As<T>());
  });
}

void OneHotOp::Run(const CudaCall& call) const {
  const TensorView& result = call.outputs[0];
  if (result.size() == 0) return;
  VisitOrdered(dtype, [&]<typename T>() {
    LaunchKernel(call, OneHotKernel<T>, BlocksFor(result.size()), kBlockThreads,
                 CheckedIndices(call, 0, classes, /*input=*/0), classes, result.As<T>());
  });
}

}  // namespace tally::internal
