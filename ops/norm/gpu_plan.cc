#include "tally/ops/norm/gpu_plan.h"

#include <algorithm>

#include "tally/ops/norm/batch_norm_op.h"
#include "tally/ops/norm/layer_norm_op.h"

namespace tally::internal {

GpuChannelPlan::GpuChannelPlan(const ChannelSplit& split)
    : ChannelSplit(split),
      teams(inner == 1 ? Teams::AlongColumns(outer, channels) : Teams::AlongRows(per_channel())),
      tiles(DivideUp(channels, teams.per_block())) {
  if (size() == 0) return;
  constexpr int64_t kTermsPerThread = 32;  // About the cost of the launch that adds up the parts.
  parts = std::min(DivideUp(per_channel(), teams.size * kTermsPerThread),
                   DivideUp(kMaxBlocks / 2, tiles));
}

size_t BatchStatisticsOp::GpuWorkspaceBytes(InputSpecs inputs, const Target& /*target*/) const {
  return GpuChannelPlan(ChannelSplit::Of(inputs[0])).WorkspaceBytes();
}

size_t LayerNormGradientOp::GpuWorkspaceBytes(InputSpecs inputs, const Target& /*target*/) const {
  return GpuChannelPlan({.outer = inputs[3].shape[0], .channels = inputs[2].size()})
      .WorkspaceBytes();
}

}  // namespace tally::internal
