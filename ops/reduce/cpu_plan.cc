#include "tally/ops/reduce/cpu_plan.h"

#include <algorithm>

#include "tally/base/round.h"

namespace tally::internal {
namespace {

constexpr int64_t kEnoughTasks = 64;

}  // namespace

SumPlan::SumPlan(const TensorSpec& input, AxisSet axes) : SumWalks(input, axes) {
  if (input.size() == 0) return;

  if (results.run_stride() == 1) row_length = results.run_length();
  tiles_per_row = DivideUp(row_length, kMaxTileWidth);
  tiles = results.size() / row_length * tiles_per_row;
  part_length = std::max(kTaskElements / std::min(row_length, kMaxTileWidth),
                         DivideUp(terms.size(), DivideUp(kEnoughTasks, tiles)));
  parts = DivideUp(terms.size(), part_length);
}

size_t SumOp::CpuWorkspaceBytes(InputSpecs inputs) const {
  return SumPlan(inputs[0], axes).WorkspaceBytes();
}

}  // namespace tally::internal
