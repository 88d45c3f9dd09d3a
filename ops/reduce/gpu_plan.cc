#include "tally/ops/reduce/gpu_plan.h"

#include <algorithm>

namespace tally::internal {

GpuSumPlan::GpuSumPlan(const TensorSpec& input, AxisSet axes) : SumWalks(input, axes) {
  if (terms.size() > 0) {
    run_quads = QuadsIn(terms.run_length());
    quads = terms.size() / terms.run_length() * run_quads;
  }
  teams = terms.run_stride() == 1 ? Teams::AlongRows(quads)
                                  : Teams::AlongColumns(quads, results.size());
  tiles = DivideUp(results.size(), teams.per_block());
  if (input.size() == 0) return;

  // Parts cost a second launch, which is about what this many quads cost a thread.
  constexpr int64_t kQuadsPerThread = 16;
  parts = std::min(DivideUp(quads, teams.size * kQuadsPerThread), DivideUp(kMaxBlocks / 2, tiles));
}

size_t SumOp::GpuWorkspaceBytes(InputSpecs inputs, const Target& /*target*/) const {
  return GpuSumPlan(inputs[0], axes).WorkspaceBytes();
}

}  // namespace tally::internal
