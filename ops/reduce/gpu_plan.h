#pragma once

#include <cstddef>
#include <cstdint>

#include "tally/backend/gpu_grid.h"
#include "tally/ops/reduce/reduce_op.h"

namespace tally::internal {

// How a GPU divides a sum: a team makes a result, and a block a tile of them.
struct GpuSumPlan : SumWalks {
  GpuSumPlan(const TensorSpec& input, AxisSet axes);

  size_t WorkspaceBytes() const { return BytesOfParts(parts); }

  // Of one result's terms. No quad spans two runs.
  int64_t run_quads = 0;
  int64_t quads = 0;

  Teams teams;
  int64_t tiles = 0;
  int64_t parts = 1;  // They take the quads in turns.
};

}  // namespace tally::internal
